use tenon_model::{Function, Model};

use crate::build::{assert_valid_ir3, graph, in_ir3, model, operators, random, shared};
use crate::evaluate::output;

fn roles(model: &Model) -> String {
    Vec::from_iter(model.parameters().iter().map(|found| format!("{}:{}", found.name, found.role))).join(" ")
}

#[test]
fn constants_are_judged_by_their_use() {
    // Each follows a first layer that makes `h`, and uses the random `a` and `b` of [4, 4], and `v` of [4].
    let cases = [
        ("i = Identity a; y = Conv h i v", "a:kernel v:bias"),
        ("t = Transpose a; c = Cast t to=1; y = Conv h c", "a:weight"),
        ("c = Concat a b axis=0; u = Unsqueeze c; y = LSTM h u u", "a:weight b:weight"),
        ("y = Gather a x", "a:table"),
        ("ints i [0,1]; p = Gather a i; y = Add h p", "a:table"),
        ("s = Shape h; e = Expand v s; c = Concat e h axis=1; y = Add c a", "v:bias a:bias"),
        ("y = Mul v h", "v:scale"),
        ("y = PRelu h v", "v:scale"),
        ("d = MatMul a b; y = MatMul h d", "a:weight b:weight"),
        ("r = Sqrt v; d = Div a r; y = MatMul h d", "a:weight"),
        ("y = BatchNormalization h v v a b", "v:scale"),
        ("y = com.microsoft.FusedConv h a v", "a:kernel v:bias"),
        ("y = com.microsoft.Attention h a v b", "a:weight v:bias"),
        ("y = com.microsoft.SkipLayerNormalization h h v a", "v:scale a:bias"),
        ("weight w [4,1]; weight one [1]; m = MatMul h w; y = Add m one", "w:weight one:bias"),
        ("floats epsilon [0.001]; y = Add h epsilon", ""),
        ("floats mask [0,-10000,0,0]; y = Add h mask", ""),
        ("floats mask [0,1,1,0]; y = Mul h mask", ""),
        ("y = Resize h _ v", ""),
        ("y = QuantizeLinear h v", ""),
        ("c = Cast a to=7; y = Gather c x", ""),
        ("s = Shape a; y = Reshape h s", ""),
        ("p = Slice h; y = Mul p a", ""),
        ("c = Sub x v; d = Mul c v; y = Add h d", ""),
        ("y = other.Conv h a", ""),
    ];
    for (text, expected) in cases {
        let model = model(&format!(
            "in x [4,4]; weight first [4,4]; h = MatMul x first; weight a [4,4]; weight b [4,4]; weight v [4]; {text}"
        ));
        assert_eq!(roles(&model), format!("first:weight {expected}").trim(), "{text}");
    }
}

#[test]
fn what_is_fixed_has_a_reason() {
    let model = model(
        "in x [1,2]; weight mean [2]; c = Sub x mean; weight s [2]; weight m [2]; weight v [2];
        n = BatchNormalization c s s m v; floats top [6]; y = Clip n _ top",
    );
    let fixed = Vec::from_iter(
        model.fixed_constants().iter().map(|found| format!("{}: {}", found.name, found.reason)),
    );
    let expected = [
        "mean: the input's normalisation",
        "m: a running statistic",
        "v: a running statistic",
        "top: a bound",
    ];
    assert_eq!(fixed, expected);
    assert_eq!(model.running_statistics(), ["m", "v"]);
}

#[test]
fn arithmetic_with_no_layer_after_it_is_the_model() {
    assert_eq!(
        roles(&model("in x [2]; weight a [2]; weight b [2]; m = Mul x a; y = Add m b")),
        "a:scale b:bias"
    );
}

#[test]
fn weights_are_followed_into_functions_and_subgraphs() {
    let mut main = graph(
        "in x [2,2]; weight passed [2,2]; weight captured [2,2]; weight carried [2,2]; weight state [2,2];
        y = Loop _ _ state carried; f = local.Dense x passed",
    );
    let body =
        "in i []; in go []; in s [2,2]; in w [2,2]; weight held [2]; a = MatMul s w; b = MatMul a captured;
        c = Add b held; same = Identity w; out go []; out c [2,2]; out same [2,2]";
    main.nodes[0].set("body", graph(body));
    let mut proto = Model::from_graph(main, 17).unwrap().proto().clone();
    let (inputs, nodes) = (vec!["a".into(), "b".into()], graph("c = MatMul a b").nodes);
    proto.functions.push(Function {
        domain: "local".into(),
        name: "Dense".into(),
        inputs,
        nodes,
        ..Function::default()
    });
    assert_eq!(
        roles(&Model::from_proto(proto).unwrap()),
        "carried:weight captured:weight held:bias passed:weight"
    );
}

#[test]
fn untying_names_the_weights_of_each_branch() {
    let mut main = graph("in x [2,2]; y = If x");
    for branch in ["then_branch", "else_branch"] {
        main.nodes[0].set(branch, graph("weight w [2,2]; r = MatMul x w; out r [2,2]"));
    }
    let tied = Model::from_graph(main, 17).unwrap();
    assert_eq!((roles(&tied).as_str(), roles(&tied.untie().unwrap()).as_str()), ("", "w:weight w_1:weight"));
}

#[test]
fn untying_separates_only_what_an_exporter_merged() {
    let tied = in_ir3(&model(
        "in x [2,2]; weight w [2,2]; weight one [2]; two = Identity one; mean = Identity one; a = MatMul x w;
        b = MatMul a w; y = BatchNormalization b one two mean one; out y [2,2]",
    ));
    let untied = tied.untie().unwrap();
    assert_eq!(operators(&untied), "MatMul MatMul BatchNormalization");
    assert_eq!(roles(&untied), "w:weight one:scale two:bias");
    assert_eq!(untied.running_statistics(), ["mean", "y.running_variance"]);
    assert_valid_ir3(&untied);
    let x = random("x", &[2, 2]);
    output(&untied, &x).assert_close(&output(&tied, &x), 0.0, "untied");
    assert_eq!(untied.untie().unwrap(), untied);
}

#[test]
fn real_models_have_the_parameters_of_their_layers() {
    let cases = [
        ("data/wild/mxnet_mlp", 109_386),
        ("data/wild/cntk_mnist8", (8 * 25 + 8) + (16 * 8 * 25 + 16) + (256 * 10 + 10)),
        ("data/tiny/resnet8_qdq", 0),
        ("cases/weights_in_constant_nodes", 3 * 2 * 9 + 3),
        ("cases/local_function", 4 * 5 + 5 * 3),
        ("cases/upsample_opset9", 3 * 2),
    ];
    for (name, expected) in cases {
        let Some(path) = shared(&format!("{name}.onnx")) else { return };
        let parameters = Model::load(path).unwrap().parameters();
        assert_eq!(
            parameters.iter().map(|found| found.shape.iter().product::<usize>()).sum::<usize>(),
            expected,
            "{name}"
        );
    }
}

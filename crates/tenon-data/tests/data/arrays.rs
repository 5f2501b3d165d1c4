use std::collections::HashMap;
use std::fs;
use std::io::Write;

use flate2::write::GzEncoder;
use tenon_data::{Dataset, LoaderOptions, read_npy, read_npz, write_npy, write_npz};
use tenon_tensor::{DType, Result, Tensor};

use crate::{assert_fails, epoch, fixture, names, sized, train, write};

fn counting(dtype: DType, shape: &[usize]) -> Tensor {
    Tensor::from_numbers(dtype, shape, 0..shape.iter().product::<usize>()).unwrap()
}

#[test]
fn numpys_arrays_are_read() -> Result<()> {
    use DType::*;
    let arrays = HashMap::<_, _>::from_iter(read_npz(&fixture("arrays.npz"))?);
    let floats = [("<f2", F16), (">f2", F16), (">f4", F32), ("<f8", F64)];
    let others = [("i1", I8), (">i2", I16), (">i8", I64), ("<u4", U32), ("fortran", I64), ("bool", Bool)];
    for (name, dtype) in floats.into_iter().chain(others) {
        assert_eq!(arrays[name], counting(dtype, &[2, 3, 4]), "{name}");
    }
    let words = Tensor::from_strings(&[2, 2], names(&["é", "", "猫", "long one"]))?;
    assert_eq!([&arrays["text"], &arrays["text, big and fortran"]], [&words; 2]);
    assert_eq!(arrays["bytes"].as_strings()?, ["ab", "c"]);
    assert_eq!(arrays["complex"].bytes(), Tensor::new(&[2], &[1f32, 2.0])?.bytes());
    assert_eq!((&arrays["scalar"], arrays["empty"].shape()), (&Tensor::new(&[], &[7f64])?, &[0, 3][..]));
    Ok(())
}

#[test]
fn arrays_survive_writing_and_damage_is_noticed() -> Result<()> {
    let (folder, mut arrays) = (tempfile::tempdir().unwrap(), read_npz(&fixture("arrays.npz"))?);
    let (npz, npy) = (folder.path().join("a.npz"), folder.path().join("a.npy"));
    arrays.push(("/fc/出力:0".into(), counting(DType::F32, &[999])));
    write_npz(&npz, &arrays)?;
    assert_eq!(read_npz(&npz)?, arrays);
    write_npy(&npy, &counting(DType::BF16, &[5]))?;
    assert_eq!(read_npy(&npy)?, counting(DType::F32, &[5]));

    let whole = fs::read(&npy).unwrap();
    for len in 0..whole.len() {
        assert_fails(read_npy(&write(&folder, "short.npy", &whole[..len])), "short.npy: ");
    }
    for (fields, words) in
        [("'|O','shape':(1,)", "pickled"), ("'<f4','shape':(9999999999,9999999999)", "too large")]
    {
        let header = format!("{{'fortran_order':False,'descr':{fields}}}");
        let bytes = [&whole[..8], &[header.len() as u8, 0], header.as_bytes()].concat();
        assert_fails(read_npy(&write(&folder, "odd.npy", bytes)), words);
    }
    let mut bytes = fs::read(&npz).unwrap();
    let at = bytes.windows(4).position(|word| word == 500f32.to_ne_bytes()).unwrap();
    bytes[at] ^= 1;
    assert_fails(read_npz(&write(&folder, "flipped.npz", bytes)), "array `/fc/出力:0`");
    assert_fails(read_npz(&npy), "not a whole .npz");
    Ok(())
}

#[test]
fn an_npz_is_a_dataset() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let open = |arrays: &[(&str, &Tensor)]| {
        let arrays: Vec<_> = arrays.iter().map(|&(name, array)| (name.into(), array.clone())).collect();
        write_npz(&folder.path().join("data.npz"), &arrays)?;
        Dataset::open(&folder.path().join("data.npz"))
    };
    let (x, rate) = (counting(DType::I32, &[3, 2]), counting(DType::I64, &[]));
    let options = LoaderOptions { batch_size: 2, augment: "flip,crop".parse()?, ..sized((1, 1)) };
    for (y, classes, last) in [
        (Tensor::new(&[3], &[3u8, 0, 1])?, 4, Tensor::new(&[1], &[1i64])?),
        (Tensor::from_strings(&[3], names(&["b", "a", "b"]))?, 2, Tensor::new(&[1], &[1i64])?),
        (counting(DType::F64, &[3]), 0, Tensor::new(&[1], &[2f32])?),
        (counting(DType::U8, &[3, 1, 2]), 0, Tensor::new(&[1, 1, 2], &[4i64, 5])?),
    ] {
        let data = open(&[("y", &y), ("ids", &x), ("rate", &rate)])?.for_training()?;
        let batch = epoch(&data, options, 0).remove(1);
        assert_eq!((data.has_pictures(), data.classes().len(), batch.targets), (false, classes, last));
        let ids = Tensor::new(&[1, 2], &[4, 5])?;
        assert_eq!(batch.inputs, [(Some("ids".into()), ids), (Some("rate".into()), rate.clone())]);
    }
    assert!(open(&[("x_train", &x), ("y_train", &x), ("x_test", &x), ("y_test", &x)])?.test.is_some());
    assert_fails(open(&[("x", &x), ("labels", &x)]), "no array `y`");
    assert_fails(
        open(&[("x", &x), ("y", &counting(DType::I64, &[2]))]),
        "`x` is int32 [3, 2], but `y` has 2 rows",
    );
    Ok(())
}

#[test]
fn cifar_files_are_read() {
    let record = |labels: &[u8]| [labels, &[10; 1024], &[20; 1024], &[30; 1024]].concat();
    let folder = tempfile::tempdir().unwrap();
    for (name, label) in [("data_batch_1.bin", 3), ("data_batch_2.bin", 9), ("test_batch.bin", 0)] {
        write(&folder, name, record(&[label]));
    }
    let data = train(folder.path());
    assert_eq!((data.labels(), data.classes()[3].as_str()), (&[3, 9][..], "cat"));
    assert_eq!(
        epoch(&data, sized((1, 1)), 0)[0].inputs[0].1.to_vec::<i64>().unwrap(),
        [10, 20, 30, 10, 20, 30]
    );
    assert_eq!(train(&write(&folder, "hundred.bin", record(&[4, 77]))).labels(), [77]);
    assert_fails(Dataset::open(&write(&folder, "short.bin", &record(&[1])[..3000])), "not a whole CIFAR");
}

#[test]
fn idx_files_are_read() {
    let pictures = [0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 1, 2, 3, 4];
    let labels = [0, 0, 8, 1, 0, 0, 0, 2, 7, 0];
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::default());
    gzip.write_all(&pictures).unwrap();
    let folder = tempfile::tempdir().unwrap();
    write(&folder, "train-images-idx3-ubyte.gz", gzip.finish().unwrap());
    for path in [&write(&folder, "train-labels-idx1-ubyte", labels), folder.path()] {
        let batch = epoch(&train(path), sized((1, 2)), 0).remove(0);
        assert_eq!(batch.inputs[0].1.to_vec::<i64>().unwrap(), [1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4]);
        assert_eq!(batch.targets.to_vec::<i64>().unwrap(), [7, 0]);
    }
    write(&folder, "t10k-images.idx3-ubyte", pictures);
    assert_fails(Dataset::open(folder.path()), "t10k-labels.idx1-ubyte: no such file");
    write(&folder, "t10k-labels.idx1-ubyte", labels);
    assert_eq!(Dataset::open(folder.path()).unwrap().test.unwrap().len(), 2);
    assert_fails(Dataset::open(&write(&folder, "t10k-images.idx3-ubyte", &pictures[..19])), "cut off");
}

use tenon_data::Dataset;

use crate::{assert_fails, names, train, tree, write};

const PICTURES: [&str; 2] = ["pics/a 1.png", "pics/caf\u{e9}.png"];

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let plain = "path,label\npics/a 1.png,zèbre\npics/café.png,cat\n";
    let cases: Vec<(&str, Vec<u8>)> = vec![
        ("plain", plain.into()),
        ("no header", plain.replace("path,label\n", "").into()),
        ("Excel", format!("\u{feff}sep=;\r\n{}", plain.replace(',', ";").replace('\n', "\r\n")).into()),
        ("title and blanks", format!("My pets,\n\n{}", plain.replace('\n', "\n,\n")).into()),
        (
            "tabs in UTF-16",
            format!("\u{feff}{plain}").replace(',', "\t").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ),
        ("Latin-1", plain.chars().map(|letter| letter as u8).collect()),
        ("Windows paths", plain.replace("pics/", "PICS\\").replace("png", "PNG").into()),
        ("decomposed", plain.replace('é', "e\u{301}").replace('è', "e\u{300}").into()),
        ("padded", "Label , File\n zèbre, \"pics/a 1.png\"\ncat , pics/café.png".into()),
        ("more columns", "id,file,Class,note\n1,pics/a 1.png,zèbre,\"x, y\"\n2,pics/café.png,cat,".into()),
        ("pandas", ",file,animal\n0,pics/a 1.png,zèbre\n1,pics/café.png,cat".into()),
    ];
    let root = tree(&PICTURES);
    for (name, bytes) in cases {
        let data = train(&write(&root, "labels.csv", bytes));
        assert_eq!((data.classes(), data.labels()), (&names(&["cat", "zèbre"])[..], &[1, 0][..]), "{name}");
        assert!((0..2).all(|index| data.path(index).unwrap().is_file()), "{name}");
    }
}

#[test]
fn numbers_splits_and_spellings_are_understood() {
    let root = tree(&PICTURES);
    let table = "file,y,split\npics/a 1.png,10,train\npics/café.png,2.0,test";
    let splits = Dataset::open(&write(&root, "numbers.csv", table)).unwrap();
    let test = splits.test.unwrap();
    assert_eq!((test.classes(), splits.train.unwrap().labels()), (&names(&["2", "10"])[..], &[1][..]));
    assert_eq!(test.with_classes(&names(&["a", "b", "c"])).unwrap().labels(), [2]);
    assert_eq!(test.with_classes(&names(&["2", "10"])).unwrap().labels(), [0]);
    assert_eq!(test.with_classes(&names(&["1", "2", "other"])).unwrap().labels(), [1]);
    assert_eq!(train(&write(&root, "pics.csv", "a 1.png,3.0E+00\ncafé.png,３")).classes(), ["3"]);

    let splits = Dataset::open(&write(&root, "pics.csv", "a 1.png,Cat\ncafé.png,cat")).unwrap();
    assert_eq!(splits.train.unwrap().counts(), [2]);
    assert!(splits.warnings[0].contains("`Cat`, `cat`"));
}

#[test]
fn a_bad_row_is_named() {
    let root = tree(&PICTURES);
    for (table, words) in [
        ("path,label\npics/a 1.png,a\n\npics/b.png,b", "line 4: there is no file `pics/b.png`"),
        ("path,label\npics/a 1.png,", "line 2: `pics/a 1.png` has no label"),
        ("path,label\n,b\npics/a 1.png,a", "line 2: the path is empty"),
        ("path,label\npics/a 1.png,a,b", "line 2: it has more cells"),
        ("pics/a 1.png,\"a\npics/café.png,b", "line 1: the label runs on"),
        ("pics/a 1.png,a,b", "several columns"),
        ("pics/a 1.png", "no labels"),
        ("pics/a 1.png;0,25\npics/café.png;1,5 kg", "`1,5 kg` is not a number"),
        ("1,2\n3,4", "no column holds"),
        ("", "no column holds"),
    ] {
        assert_fails(Dataset::open(&write(&root, "bad.csv", table)), words);
    }
}

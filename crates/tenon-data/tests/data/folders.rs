use std::fs;

use tenon_data::Dataset;

use crate::{assert_fails, names, raw, train, tree, write};

#[test]
fn junk_is_ignored_and_pictures_are_found_at_any_depth() {
    let root = tree(&[
        "my dogs/a.JPG",
        "my dogs/2019/june/b.png",
        "my dogs/no extension",
        "my dogs/._a.JPG",
        "my dogs/Thumbs.db",
        "my dogs/.ipynb_checkpoints/a.png",
        "cat/c.png",
        ".hidden/d.png",
        "__MACOSX/cat/c.png",
    ]);
    write(&root, "cat/notes.txt", "BMW drivers own more cats");
    let splits = Dataset::open(root.path()).unwrap();
    let data = splits.for_evaluation().unwrap();
    assert_eq!((data.classes(), data.counts()), (&names(&["cat", "my dogs"])[..], vec![1, 3]));
    assert_eq!(splits.warnings, [""; 0]);
}

#[test]
fn splits_share_their_labels() {
    let root = tree(&[
        "Train/b/1.png",
        "Train/caf\u{e9}/1.png",
        "valid/cafe\u{301}/1.png",
        "valid/z/1.png",
        "test/1.png",
    ]);
    fs::create_dir(root.path().join("Train/a")).unwrap();
    let splits = Dataset::open(root.path()).unwrap();
    let (train, validation) = (splits.train.unwrap(), splits.validation.unwrap());
    assert_eq!(train.classes(), ["a", "b", "café", "z"]);
    assert_eq!((train.labels(), validation.labels()), (&[1, 2][..], &[2, 3][..]));
    assert!(splits.test.is_none());
    for words in ["a: this class folder has no pictures", "test: its pictures are not in", "pictures of `z`"]
    {
        assert!(splits.warnings.iter().any(|warning| warning.contains(words)), "{:?}", splits.warnings);
    }
}

#[test]
fn layouts_are_told_apart() {
    let cases: &[(&[&str], &[&str])] = &[
        (&["bus/1.png", "train/old/1.png"], &["bus", "train"]),
        (&["train/a/1.png", "train/b/1.png"], &["a", "b"]),
        (&["unpacked/train/a/1.png", "unpacked/val/b/1.png"], &["a", "b"]),
        (&["train/a/1.png", "test/b/1.png", "docs/logo.png"], &["a", "b"]),
    ];
    for (paths, classes) in cases {
        assert_eq!(train(tree(paths).path()).classes(), *classes);
    }
    let root = tree(&["1.png", "2.png"]);
    assert_fails(Dataset::open(root.path()), "make a folder for each class");
    assert_fails(Dataset::open(&root.path().join("1.png")), "one picture");
    assert_fails(Dataset::open(&root.path().join("absent")), "no such file");
    assert_fails(Dataset::open(&write(&root, "data.tar.gz", "")), "unpack it");
    assert_fails(Dataset::open(tempfile::tempdir().unwrap().path()), "holds no pictures");
}

#[cfg(target_os = "linux")]
#[test]
fn links_are_followed_once_and_any_name_works() {
    use std::ffi::OsStr;
    use std::os::unix::{ffi::OsStrExt, fs::symlink};

    let root = tree(
        &[&b"set/a/1.png"[..], b"set/\xE8/\xFF.png", b"set/\xE9/1.png", b"far/1.png"].map(OsStr::from_bytes),
    );
    for (link, target) in
        [("set/a/up", ".."), ("set/a/here", "."), ("set/b", "../far"), ("far/back", "../set")]
    {
        symlink(target, root.path().join(link)).unwrap();
    }
    let data = train(&root.path().join("set"));
    assert_eq!((data.classes(), data.counts()), (&names(&["\\xe8", "\\xe9", "a", "b"])[..], vec![1; 4]));
}

#[test]
fn classes_match_a_models_by_name() {
    let data = train(tree(&["Sea_Lion/1.png", "cafe\u{301}/1.png"]).path());
    assert_eq!(data.with_classes(&names(&["café", "x", "sea lion"])).unwrap().labels(), [2, 0]);
    assert_eq!(data.with_classes(&names(&["sea lion", "Sea_Lion", "café"])).unwrap().labels(), [1, 2]);
    assert_fails(data.with_classes(&names(&["café", "seal"])), "no class named `Sea_Lion`\n");
}

#[test]
fn splits_and_samples_are_even_and_seeded() {
    let class = |name, count| (0..count).map(move |number| format!("{name}/{number}.png"));
    let data =
        train(tree(&class("a", 40).chain(class("b", 3)).chain(class("c", 1)).collect::<Vec<_>>()).path());
    let paths =
        |data: &Dataset| (0..data.len()).map(|i| data.path(i).unwrap().to_owned()).collect::<Vec<_>>();
    let held = |seed| paths(&data.split(0.1, seed).unwrap().1);
    let (rest, out) = data.split(0.1, 0).unwrap();
    assert_eq!((rest.counts(), out.counts()), (vec![36, 2, 1], vec![4, 1, 0]));
    assert!(paths(&rest).iter().all(|path| !held(0).contains(path)));
    assert_ne!(held(0), held(1));
    assert!(data.split(0.0, 0).unwrap().1.is_empty());
    assert_fails(data.split(10.0, 0), "such as 0.1");
    for (count, counts) in [(3, [1, 1, 1]), (10, [6, 3, 1]), (99, [40, 3, 1])] {
        assert_eq!(data.sample(count, 0).counts(), counts);
    }
}

#[test]
fn verifying_drops_what_is_broken() {
    let root = tree(&["a/1.png", "a/2.png", "b/1.png"]);
    let bad = [write(&root, "a/1.png", ""), write(&root, "b/0.HEIC", "?")];
    let (mut data, mut seen) = (train(root.path()), Vec::new());
    assert_fails(data.verify(&raw((2, 2)), |_, _| Err(tenon_tensor::error!(Interrupted, "stop"))), "stop");
    let broken = data.verify(&raw((2, 2)), |done, total| {
        seen.push((done, total));
        Ok(())
    });
    assert_eq!(broken.unwrap().into_iter().map(|broken| broken.path).collect::<Vec<_>>(), bad);
    assert_eq!((data.counts(), seen), (vec![1, 1], vec![(1, 4), (2, 4), (3, 4), (4, 4)]));

    let root = tree(&["a/1.png"]);
    write(&root, "a/1.png", "");
    assert_fails(train(root.path()).verify(&raw((2, 2)), |_, _| Ok(())), "none of the 1 pictures");
}

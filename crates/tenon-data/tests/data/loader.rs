use std::collections::HashSet;
use std::fs;

use tempfile::TempDir;
use tenon_data::{Augment, Batch, Loader, LoaderOptions, Preprocess, write_grey_png};

use crate::{assert_fails, epoch, raw, sized, train, tree};

fn ten_pictures() -> TempDir {
    tree(&(0..10).map(|number| format!("{}/{number}.png", number / 5)).collect::<Vec<_>>())
}

fn indices(batches: &[Batch]) -> Vec<usize> {
    batches.iter().flat_map(|batch| batch.indices.clone()).collect()
}

#[test]
fn an_epoch_visits_each_sample_once_with_its_label() {
    let root = ten_pictures();
    let (data, options) =
        (train(root.path()), LoaderOptions { batch_size: 4, shuffle: true, ..sized((1, 1)) });
    let batches = epoch(&data, options, 0);
    for Batch { inputs, targets, indices } in &batches {
        assert_eq!(
            inputs[0].1.to_vec::<usize>().unwrap(),
            indices.iter().flat_map(|&i| [i; 3]).collect::<Vec<_>>()
        );
        assert_eq!(
            targets.as_slice::<i64>().unwrap(),
            indices.iter().map(|&i| i as i64 / 5).collect::<Vec<_>>()
        );
    }
    assert_eq!(HashSet::<_>::from_iter(indices(&batches)).len(), 10);
    assert_ne!(indices(&batches), indices(&epoch(&data, options, 1)));
    assert_ne!(indices(&batches), indices(&epoch(&data, LoaderOptions { seed: 1, ..options }, 0)));
    assert_eq!(epoch(&data, LoaderOptions { drop_last: true, ..options }, 0), batches[..2]);

    let loader = Loader::new(data.clone(), options).unwrap();
    assert_eq!(loader.epoch_from(0, 1).unwrap().map(Result::unwrap).collect::<Vec<_>>(), batches[1..]);
    assert_eq!(loader.epoch_from(0, 9).unwrap().count(), 0);
    // Dropping an unfinished epoch joins its threads, and so would hang here if they didn't end.
    assert_eq!(loader.epoch(0).unwrap().next().unwrap().unwrap(), batches[0]);
    assert_fails(Loader::new(data.clone(), LoaderOptions { batch_size: 0, ..options }), "batch size");
    assert_fails(Loader::new(data, LoaderOptions::default()), "need preprocessing");
}

#[test]
fn augmentation_moves_and_mirrors_the_crop_whatever_the_batching() {
    let root = tree(&["a/0.png", "a/1.png", "a/2.png"]);
    for number in 0..3 {
        let positions: Vec<u8> = (0..8 * 16).collect();
        write_grey_png(&root.path().join(format!("a/{number}.png")), (8, 16), &positions).unwrap();
    }
    let (data, preprocess) = (train(root.path()), Some(Preprocess { channels: 1, ..raw((8, 8)) }));
    let options = LoaderOptions { preprocess, augment: Augment { flip: true, crop: true }, ..sized((8, 8)) };
    let levels = |options, number| -> Vec<usize> {
        epoch(&data, options, number)
            .iter()
            .flat_map(|batch| batch.inputs[0].1.to_vec::<usize>().unwrap())
            .collect()
    };
    assert_eq!(levels(options, 3), levels(LoaderOptions { batch_size: 1, threads: 3, ..options }, 3));

    let mut expected = HashSet::new();
    for rows in [[1, 0, 1, 2, 3, 4, 5, 6], [0, 1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 4, 5, 6, 7, 6]] {
        for left in 3..=5 {
            expected.insert(rows.iter().flat_map(|y| (left..left + 8).map(move |x| 16 * y + x)).collect());
            expected
                .insert(rows.iter().flat_map(|y| (left..left + 8).rev().map(move |x| 16 * y + x)).collect());
        }
    }
    let seen: HashSet<Vec<_>> = (0..200).map(|number| levels(options, number)[..64].to_vec()).collect();
    assert_eq!(seen, expected);
}

#[test]
fn what_fits_the_cache_is_decoded_once_and_a_lost_picture_is_skipped() {
    let root = ten_pictures();
    let options = LoaderOptions { batch_size: 2, ..sized((100, 100)) };
    let mut cached = train(root.path());
    let (streamed, partly) = (cached.with_cache_bytes(0), cached.with_cache_bytes(35_000));
    cached.verify(&raw((100, 100)), |_, _| Ok(())).unwrap();
    assert_eq!(epoch(&streamed, options, 0), epoch(&partly, options, 0));

    fs::remove_dir_all(root.path().join("0")).unwrap();
    assert_eq!(indices(&epoch(&cached, options, 0)).len(), 10);
    let mut batches = Loader::new(streamed, options).unwrap().epoch(0).unwrap();
    assert_eq!(indices(&batches.by_ref().map(Result::unwrap).collect::<Vec<_>>()), [5, 6, 7, 8, 9]);
    assert_eq!(batches.take_skipped().len(), 5);

    fs::remove_dir_all(root.path().join("1")).unwrap();
    assert_eq!(indices(&epoch(&partly, options, 0)).len(), 3);
}

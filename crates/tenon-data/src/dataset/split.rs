//! Holding samples out, and drawing a few.

use std::collections::{BTreeMap, HashMap, HashSet};

use tenon_tensor::{Result, Rng, ensure};

use super::{Dataset, Stream};
use crate::names::folded;

impl Dataset {
    /// The same samples, of which those whose `groups` have one name stay on one side of any split.
    pub(crate) fn grouped<'a>(self, groups: impl Iterator<Item = &'a str>) -> Self {
        let mut numbers = HashMap::new();
        let number = |name: &str| {
            let next = numbers.len();
            *numbers.entry(folded(name)).or_insert(next)
        };
        Self { groups: Some(groups.map(number).collect()), ..self }
    }

    /// How many groups its samples form, if it was opened with something to group them by.
    pub fn groups(&self) -> Option<usize> {
        let groups = self.groups.as_ref()?;
        Some(self.ids.iter().map(|&id| groups[id]).collect::<HashSet<_>>().len())
    }

    /// Holds out about `fraction` of each class, and returns the rest and the held-out part.
    ///
    /// A class keeps at least one sample, and with a fraction above zero gives at least one if it has two. A
    /// sample with several labels counts for its rarest. [Groups](crate::DataOptions::group_by) stay whole.
    pub fn split(&self, fraction: f64, seed: u64) -> Result<(Self, Self)> {
        ensure!(
            (0.0..1.0).contains(&fraction),
            Input, "{fraction} is not a fraction to hold out"; "give a number from 0 to below 1, such as 0.1"
        );
        let (mut rng, mut left) = (Rng::new(&[Stream::Split as u64, seed]), self.counts());
        let (mut rest, mut held) = (Vec::new(), Vec::new());
        for mut groups in self.groups_by_rarest_class() {
            rng.shuffle(&mut groups);
            let total: usize = groups.iter().map(Vec::len).sum();
            let (wanted, mut taken) = ((total as f64 * fraction).round() as usize, 0);
            for group in groups {
                let mut classes = BTreeMap::<usize, usize>::new();
                for class in group.iter().flat_map(|&index| self.classes_of(index)) {
                    *classes.entry(class).or_default() += 1;
                }
                let is_wanted =
                    if taken == 0 { fraction > 0.0 } else { 2 * taken + group.len() <= 2 * wanted };
                let leaves_some =
                    taken + group.len() < total && classes.iter().all(|(&class, &count)| count < left[class]);
                if is_wanted && leaves_some {
                    classes.into_iter().for_each(|(class, count)| left[class] -= count);
                    taken += group.len();
                    held.extend(group);
                } else {
                    rest.extend(group);
                }
            }
        }
        Ok((self.subset(rest), self.subset(held)))
    }

    /// For each class, the groups in which it is the rarest. Without groups, each sample is one.
    fn groups_by_rarest_class(&self) -> Vec<Vec<Vec<usize>>> {
        let (counts, mut groups) = (self.counts(), BTreeMap::<usize, Vec<usize>>::new());
        for (index, &id) in self.ids.iter().enumerate() {
            groups.entry(self.groups.as_ref().map_or(id, |groups| groups[id])).or_default().push(index);
        }
        let mut classes = BTreeMap::<Option<usize>, Vec<Vec<usize>>>::new();
        for group in groups.into_values() {
            let present = group.iter().flat_map(|&index| self.classes_of(index));
            classes.entry(present.min_by_key(|&class| (counts[class], class))).or_default().push(group);
        }
        classes.into_values().collect()
    }

    /// At most `count` samples, drawn evenly across the classes.
    #[must_use]
    pub fn sample(&self, count: usize, seed: u64) -> Self {
        let mut rng = Rng::new(&[Stream::Sample as u64, seed]);
        let mut classes = self.shuffled_classes(Rng::new(&[rng.bits()]));
        rng.shuffle(&mut classes);
        let mut turns: Vec<_> = classes.into_iter().flat_map(|class| class.into_iter().enumerate()).collect();
        turns.sort_by_key(|&(turn, _)| turn);
        self.subset(turns.into_iter().take(count).map(|(_, index)| index).collect())
    }

    /// The samples of each class that has any. Without one class for each, all samples form one list.
    fn shuffled_classes(&self, mut rng: Rng) -> Vec<Vec<usize>> {
        let mut classes = vec![Vec::new(); self.classes().len().max(1)];
        (0..self.len()).for_each(|index| classes[self.labels().get(index).copied().unwrap_or(0)].push(index));
        classes.retain(|class| !class.is_empty());
        classes.iter_mut().for_each(|class| rng.shuffle(class));
        classes
    }
}

//! The sum of the counters of the attempts that stand.

use std::collections::BTreeMap;

use mr_core::counters::{BUILT_IN, Counter, Counters};

/// One attempt's part of the sum. It holds no names, since a job may keep a million of these.
pub(crate) type Share = Box<[(u32, i64)]>;

#[derive(Debug, Default)]
pub(crate) struct Tally {
    places: BTreeMap<(String, String), u32>,
    /// These two are by place.
    names: Vec<(String, String)>,
    sums: Vec<i64>,
    users_len: usize,
}

impl Tally {
    pub fn bump(&mut self, counter: Counter<'_>) {
        self.add_one(counter, 1);
    }

    pub fn add(&mut self, counters: &Counters) -> Share {
        counters.iter().map(|(counter, amount)| (self.add_one(counter, amount), amount)).collect()
    }

    pub fn subtract(&mut self, share: &Share) {
        for &(place, amount) in share {
            self.sums[place as usize] = self.sums[place as usize].wrapping_sub(amount);
        }
    }

    pub fn get(&self, (group, name): Counter<'_>) -> i64 {
        self.places.get(&(group.into(), name.into())).map_or(0, |place| self.sums[*place as usize])
    }

    pub fn users_len(&self) -> usize {
        self.users_len
    }

    pub fn counters_of(&self, share: &Share) -> Counters {
        let mut counters = Counters::default();
        for (place, amount) in share {
            let (group, name) = &self.names[*place as usize];
            counters.add((group, name), *amount);
        }
        counters
    }

    pub fn totals(&self) -> Counters {
        let mut totals = Counters::default();
        self.places
            .iter()
            .for_each(|((group, name), place)| totals.add((group, name), self.sums[*place as usize]));
        totals
    }

    fn add_one(&mut self, (group, name): Counter<'_>, amount: i64) -> u32 {
        let place = *self.places.entry((group.into(), name.into())).or_insert(self.sums.len() as u32);
        if self.sums.len() < self.places.len() {
            self.sums.push(0);
            self.names.push((group.into(), name.into()));
            self.users_len += usize::from(!BUILT_IN.contains(&(group, name)));
        }
        self.sums[place as usize] = self.sums[place as usize].wrapping_add(amount);
        place
    }
}

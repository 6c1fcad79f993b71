//! Shrinking a map's records before they are shuffled: numbers in a hash table, and other values by sorting.

use std::borrow::Borrow;

use mr_core::text::excerpt;
use mr_engine::{Combining, Context, Sink, Sorted};

use crate::key::print_key;
use crate::output::{Combined, Output, Scratch, Table, Target};
use crate::values::{Source, Stream};
use crate::{Context as _, Key, Number, Result, Task, Value, Values};

/// Folds the table's batch, and tells whether the table is full.
type Fold = dyn Fn(&mut Table, &Task, &mut dyn Sink) -> Result<bool> + Send + Sync;
type Combine<K, V> = dyn Fn(&K, Values<V>, &mut Output<K, V>) -> Result<()> + Send + Sync;

pub(crate) enum Combiner<K: ?Sized, V: ?Sized> {
    None,
    Table(Box<Fold>),
    Sorting(Box<Combine<K, V>>),
}

impl<K: Key + ?Sized, V: Number> Combiner<K, V> {
    pub fn folding(fold: impl Fn(&mut V, V) + Send + Sync + 'static) -> Self {
        Self::Table(Box::new(move |table, _, _| {
            table.fold(|_, total, next| {
                if let (Some(mut number), Some(next)) = (V::from_word(*total), V::from_word(next)) {
                    fold(&mut number, next);
                    *total = number.to_word();
                }
                Ok(())
            })
        }))
    }
}

impl<K: Key + ?Sized, V: Value + ?Sized> Combiner<K, V> {
    pub fn calling(
        combine: impl Fn(&K, Values<V>, &mut Output<K, V>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        if V::from_word(0).is_none() {
            return Self::Sorting(Box::new(combine));
        }
        Self::Table(Box::new(move |table, task, sink| {
            let mut scratch = Scratch::default();
            table.fold(|key, total, next| {
                let mut result = Combined::Nothing;
                let mut out = Output::new(Target::Pair { key, result: &mut result }, task, &mut scratch);
                combine(K::decode(key)?.borrow(), Values::pair([*total, next]), &mut out)
                    .with_context(|| failed::<K>(key))?;
                match result {
                    Combined::One(word) => *total = word,
                    // The table has no place for that. A combiner need never run, so both go on as they are.
                    _ => put_word::<V>(sink, key, std::mem::replace(total, next), &mut scratch[1])?,
                }
                Ok(())
            })
        }))
    }

    /// Runs `map`, and gives what is left of its records to `sink`. While it combines, no record is being mapped.
    pub fn run(
        &self,
        (context, task): (&Context, &Task),
        sink: &mut dyn Sink,
        map: impl FnOnce(&mut Output<K, V>) -> Result<()>,
    ) -> Result<()> {
        let scratch = &mut Scratch::default();
        match self {
            Self::None => map(&mut Output::new(Target::Shuffle(sink), task, scratch)),
            Self::Table(fold) => {
                let (mut table, mut bytes) = (Table::new(context), Vec::new());
                let mut fold = |table: &mut Table, is_last: bool| {
                    let record = task.record.take();
                    if fold(table, task, sink)? || is_last {
                        table.drain(|key, word| put_word::<V>(sink, key, word, &mut bytes))?;
                    }
                    task.record.set(record);
                    Ok(())
                };
                let target = Target::Table { table: &mut table, fold: &mut |table| fold(table, false) };
                map(&mut Output::new(target, task, scratch))?;
                fold(&mut table, true)?;
                table.finish(context);
                Ok(())
            }
            Self::Sorting(combine) => {
                let mut combining = Combining::new(context, |sorted: &Sorted| {
                    let record = task.record.take();
                    let (scratch, mut error, mut index) = (&mut Scratch::default(), None, 0);
                    let mut out = Output::new(Target::Shuffle(sink), task, scratch);
                    while let Some((key, _)) = sorted.record(index) {
                        let mut source = SortedGroup { sorted, key, index };
                        let values = Values::new(Stream { source: &mut source, error: &mut error });
                        let combined = combine(K::decode(key)?.borrow(), values, &mut out);
                        error.take().map_or(combined, Err).with_context(|| failed::<K>(key))?;
                        while source.next()?.is_some() {}
                        index = source.index;
                    }
                    task.record.set(record);
                    Ok(())
                });
                map(&mut Output::new(Target::Shuffle(&mut combining), task, scratch))?;
                combining.flush()
            }
        }
    }
}

fn failed<K: Key + ?Sized>(key: &[u8]) -> String {
    format!("the combiner failed on the key {}", excerpt(&print_key::<K>(key)))
}

fn put_word<V: Value + ?Sized>(
    sink: &mut dyn Sink,
    key: &[u8],
    word: u64,
    scratch: &mut Vec<u8>,
) -> Result<()> {
    V::from_word(word).map_or(Ok(()), |value| sink.put(key, value.borrow().encode(scratch)?))
}

/// The records of one key.
struct SortedGroup<'a> {
    sorted: &'a Sorted,
    key: &'a [u8],
    index: usize,
}

impl Source for SortedGroup<'_> {
    fn next(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        let record = self.sorted.record(self.index).filter(|(key, _)| *key == self.key);
        self.index += usize::from(record.is_some());
        Ok(record.map(|(_, value)| (&[][..], value)))
    }
}

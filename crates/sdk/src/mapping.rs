//! The map side of a job. Each function is compiled into the loop that calls it, and only those loops are
//! called through a pointer.

use std::borrow::Borrow;

use mr_core::diagnostic::DiagnosticKind;
use mr_engine::{Input, Sink, catch_panic, hash_partition, is_failure_to_write, lines};

use crate::combiner::Combiner;
use crate::key::print_key;
use crate::output::{Scratch, Target};
use crate::{Block, Context, Format, Job, Key, Number, Output, Record, Result, Start, Task, Value, Values};

/// A mapper with state. [`Job::mapper`] sets one up for each task.
///
/// ```
/// struct Longest(String);
///
/// impl mr::Mapper for Longest {
///     type Input = str;
///     type Key = usize;
///     type Value = str;
///
///     fn map(&mut self, line: &str, _: &mut mr::Output<usize, str>) -> mr::Result<()> {
///         if line.len() > self.0.len() {
///             self.0 = line.into();
///         }
///         Ok(())
///     }
///
///     fn finish(&mut self, out: &mut mr::Output<usize, str>) -> mr::Result<()> {
///         out.emit(&self.0.len(), &self.0)
///     }
/// }
///
/// let job = mr::Job::new("longest").mapper(|_task| Ok(Longest(String::new())));
/// assert_eq!(job.test(["a", "abc", "ab"])?, [(3, "abc".to_owned())]);
/// # Ok::<_, mr::Error>(())
/// ```
pub trait Mapper {
    /// What it takes each line as.
    type Input: Record + ?Sized;
    /// The keys that it gives.
    type Key: Key + ?Sized;
    /// The values that it gives.
    type Value: Value + ?Sized;

    /// Called for each record of the task's input.
    fn map(&mut self, record: &Self::Input, out: &mut Output<Self::Key, Self::Value>) -> Result<()>;

    /// Called after the last record.
    fn finish(&mut self, _out: &mut Output<Self::Key, Self::Value>) -> Result<()> {
        Ok(())
    }
}

/// Maps all of a task's input.
pub(crate) type MapLoop<K, V> = dyn Fn(&mut Input, &mut Output<K, V>) -> Result<()> + Send + Sync;
pub(crate) type Partition = dyn Fn(&[u8], u32) -> Result<u32> + Send + Sync;
/// The start of an encoded key that says which group it is in.
pub(crate) type Group = fn(&[u8]) -> Result<&[u8]>;

pub(crate) enum Partitioner {
    Hash,
    TotalOrder,
    Custom(Box<Partition>),
}

/// The stage of a [`Job`] whose mappers give keys of type `K` and values of type `V`.
pub struct Mapped<K: ?Sized, V: ?Sized> {
    /// One, or one for each named input.
    pub(crate) mappers: Vec<Box<MapLoop<K, V>>>,
    pub(crate) combiner: Combiner<K, V>,
    pub(crate) partitioner: Partitioner,
    pub(crate) group: Option<Group>,
}

impl<K: ?Sized, V: ?Sized> Mapped<K, V> {
    fn new(mappers: Vec<Box<MapLoop<K, V>>>) -> Self {
        Self { mappers, combiner: Combiner::None, partitioner: Partitioner::Hash, group: None }
    }

    pub(crate) fn asks_for_shuffle(&self) -> bool {
        !matches!((&self.combiner, &self.partitioner), (Combiner::None, Partitioner::Hash))
    }
}

#[inline]
fn each_record<I: Record + ?Sized, K: Key + ?Sized, V: Value + ?Sized>(
    input: &mut Input,
    out: &mut Output<K, V>,
    mut map: impl FnMut(&I, &mut Output<K, V>) -> Result<()>,
) -> Result<()> {
    let current = &out.task().record;
    let (is_careful, has_long_records) = (input.tolerates_errors(), input.has_long_records());
    while next_batch(input, out.task(), I::TAKES_ROWS)? {
        let block = input.block();
        let out = &mut out.near(block.bytes);
        let mut take = |number, record: Result<Option<I::Item<'_>>>| {
            current.set(Some(number));
            let call = |out: &mut Output<K, V>| record?.map_or(Ok(()), |record| map(record.borrow(), out));
            if is_careful { map_or_reject(input, number, out, call) } else { call(out) }
        };
        if let Some(mut rows) = input.rows() {
            rows.try_for_each(|(number, row)| take(number, I::of_row(row)))?;
        } else if has_long_records || is_careful {
            for (number, record) in input.records() {
                let mut parts = record.split(|byte| *byte == b'\n' && !has_long_records);
                parts.try_for_each(|part| take(number, I::parse(part)))?;
            }
        } else {
            // A record with another delimiter may be several lines.
            let last = block.numbers.end - 1;
            for (line, number) in lines(block.bytes).zip(block.numbers.start..) {
                current.set(Some(number.min(last)));
                if let Some(record) = I::parse(line)? {
                    map(record.borrow(), out)?;
                }
            }
        }
        current.set(None);
    }
    Ok(())
}

fn next_batch(input: &mut Input, task: &Task, takes_rows: bool) -> Result<bool> {
    let has_more = input.advance(takes_rows)?;
    task.file.replace(input.file());
    Ok(has_more)
}

/// For `--max-errors`. What the mapper gives is held back until it has succeeded, so a bad record leaves nothing.
#[inline(never)]
fn map_or_reject<K: Key + ?Sized, V: Value + ?Sized>(
    input: &Input,
    number: u64,
    out: &mut Output<K, V>,
    map: impl FnOnce(&mut Output<K, V>) -> Result<()>,
) -> Result<()> {
    let mut held = Vec::new();
    let mut hold = |key: &[u8], value: &[u8]| {
        held.push([key.to_vec(), value.to_vec()]);
        Ok(())
    };
    match catch_panic(|| {
        map(&mut Output::new(Target::Shuffle(&mut hold), out.task(), &mut Scratch::default()))
    }) {
        Ok(()) => held
            .iter()
            .try_for_each(|[key, value]| out.emit(K::decode(key)?.borrow(), V::decode(value)?.borrow())),
        Err(error)
            if is_failure_to_write(&error) || DiagnosticKind::of(&error) == DiagnosticKind::Permanent =>
        {
            Err(error)
        }
        Err(error) => input.reject(number, error).inspect_err(|_| out.task().record.set(None)),
    }
}

impl Job<Start> {
    /// Calls `map` for each line of the input, taken as a [`Record`].
    pub fn map<I: Record + ?Sized, K: Key + ?Sized, V: Value + ?Sized>(
        self,
        map: impl Fn(&I, &mut Output<K, V>) -> Result<()> + Send + Sync + 'static,
    ) -> Job<Mapped<K, V>> {
        self.advance(|_| Mapped::new(vec![Box::new(move |input, out| each_record(input, out, &map))]))
    }

    /// Maps with a [`Mapper`], which `set_up` makes at the start of each task.
    pub fn mapper<M: Mapper>(
        self,
        set_up: impl Fn(&Task) -> Result<M> + Send + Sync + 'static,
    ) -> Job<Mapped<M::Key, M::Value>> {
        self.advance(|_| Mapped::new(vec![stateful(set_up)]))
    }

    /// Maps many whole records at a time: lines, records of a fixed size, or row numbers with no file. Where one
    /// block ends and the next begins is not fixed, and must not show in the result.
    pub fn map_blocks<K: Key + ?Sized, V: Value + ?Sized>(
        mut self,
        format: Format,
        map: impl Fn(Block, &mut Output<K, V>) -> Result<()> + Send + Sync + 'static,
    ) -> Job<Mapped<K, V>> {
        self.common.format = format;
        let each_block = move |input: &mut Input, out: &mut Output<K, V>| {
            while next_batch(input, out.task(), false)? {
                let block = input.block();
                let out = &mut out.near(block.bytes);
                map(block, out)?;
            }
            Ok(())
        };
        self.advance(|_| Mapped::new(vec![Box::new(each_block)]))
    }

    /// Starts a job that has several inputs, with a mapper each. The user names them as in `-i users=PATH`.
    ///
    /// ```
    /// let job = mr::Job::new("stock")
    ///     .inputs::<str, i64>()
    ///     .map_input("bought", |item: &str, out| out.emit(item, &1))
    ///     .map_input("sold", |item: &str, out| out.emit(item, &-1))
    ///     .reduce(|item, changes, out: &mut mr::Output<str, i64>| out.emit(item, &changes.sum()));
    /// let test = mr::Test::new().input("bought", ["fig", "fig"]).input("sold", ["fig"]);
    /// assert_eq!(job.test(test)?, [("fig".to_owned(), 1)]);
    /// # Ok::<_, mr::Error>(())
    /// ```
    pub fn inputs<K: Key + ?Sized, V: Value + ?Sized>(self) -> Job<Mapped<K, V>> {
        self.advance(|_| Mapped::new(Vec::new()))
    }
}

fn stateful<M: Mapper>(
    set_up: impl Fn(&Task) -> Result<M> + Send + Sync + 'static,
) -> Box<MapLoop<M::Key, M::Value>> {
    Box::new(move |input, out| {
        let mut mapper = set_up(out.task()).context("the mapper's set-up failed")?;
        each_record(input, out, |record, out| mapper.map(record, out))?;
        mapper.finish(out).context("the mapper's clean-up failed")
    })
}

impl<K: Key + ?Sized, V: Value + ?Sized> Job<Mapped<K, V>> {
    /// After [`Job::inputs`]: calls `map` for each line of the input with this name.
    ///
    /// # Panics
    /// If the name is taken, or has anything but letters, digits, `-` and `_`, or if the job began with another mapper.
    pub fn map_input<I: Record + ?Sized>(
        self,
        name: &str,
        map: impl Fn(&I, &mut Output<K, V>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.add_input(name, Box::new(move |input, out| each_record(input, out, &map)))
    }

    /// Like [`Job::map_input`], with a [`Mapper`].
    pub fn input_mapper<M: Mapper<Key = K, Value = V>>(
        self,
        name: &str,
        set_up: impl Fn(&Task) -> Result<M> + Send + Sync + 'static,
    ) -> Self {
        self.add_input(name, stateful(set_up))
    }

    fn add_input(mut self, name: &str, mapper: Box<MapLoop<K, V>>) -> Self {
        let names = &mut self.common.input_names;
        assert!(names.len() == self.stage.mappers.len(), "named inputs follow `inputs()`, not `map`");
        let is_plain = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
        assert!(is_plain && !names.iter().any(|taken| taken == name), "{name:?} is taken, or no plain name");
        names.push(name.into());
        self.stage.mappers.push(mapper);
        self
    }

    /// Passes each record through one more mapper, inside the map task. Such a chain job is never uber.
    ///
    /// # Panics
    /// If a combiner or partitioner has been chosen already, since those are for the last mapper's records.
    pub fn then<K2: Key + ?Sized, V2: Value + ?Sized>(
        mut self,
        map: impl Fn(&K, &V, &mut Output<K2, V2>) -> Result<()> + Send + Sync + 'static,
    ) -> Job<Mapped<K2, V2>> {
        assert!(!self.stage.asks_for_shuffle(), "`then` must come before a combiner or partitioner");
        self.common.is_chain = true;
        let map = std::sync::Arc::new(map);
        let chain = |first: Box<MapLoop<K, V>>| -> Box<MapLoop<K2, V2>> {
            let map = map.clone();
            Box::new(move |input, out| {
                let task = out.task();
                let mut next = |key: &K, value: &V| map(key, value, out);
                first(input, &mut Output::new(Target::Typed(&mut next), task, &mut Scratch::default()))
            })
        };
        self.advance(|stage| Mapped::new(stage.mappers.into_iter().map(chain).collect()))
    }

    /// Runs `combine` on some of a key's values within a map, so that less is shuffled. It may run any number of
    /// times, also on its own results, so the reducer must finish the work.
    pub fn combine(
        mut self,
        combine: impl Fn(&K, Values<V>, &mut Output<K, V>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.stage.combiner = Combiner::calling(combine);
        self
    }

    /// The fastest combiner, for numbers: `fold` takes each value of a key into an earlier one.
    pub fn fold(mut self, fold: impl Fn(&mut V, V) + Send + Sync + 'static) -> Self
    where
        V: Number,
    {
        self.stage.combiner = Combiner::folding(fold);
        self
    }

    /// Chooses a key's reducer, given their number. Without this, Hadoop's hash of the key does.
    pub fn partition(mut self, partition: impl Fn(&K, u32) -> u32 + Send + Sync + 'static) -> Self {
        let by_bytes = move |key: &[u8], reducers| Ok(partition(K::decode(key)?.borrow(), reducers));
        self.stage.partitioner = Partitioner::Custom(Box::new(by_bytes));
        self
    }

    /// Gives each reducer a range of keys, so that the parts, joined in name order, are sorted. The ranges come
    /// from running the mapper on samples of the input, where it cannot read shipped files.
    pub fn total_order(mut self) -> Self {
        self.stage.partitioner = Partitioner::TotalOrder;
        self
    }
}

/// The map side, with its types forgotten. `mapper` is an index among the job's mappers.
pub(crate) trait Shuffle: Send + Sync {
    fn map(&self, mapper: usize, input: &mut Input, task: &Task, sink: &mut dyn Sink) -> Result<()>;
    fn partition(&self, key: &[u8], reducers: u32) -> Result<u32>;
    fn is_total_order(&self) -> bool;
    fn has_own_partitioner(&self) -> bool;
    fn print_key(&self, key: &[u8]) -> Vec<u8>;
}

impl<K: Key + ?Sized, V: Value + ?Sized> Shuffle for Mapped<K, V> {
    fn map(&self, mapper: usize, input: &mut Input, task: &Task, sink: &mut dyn Sink) -> Result<()> {
        let mut map = |out: &mut Output<K, V>| self.mappers[mapper](input, out);
        match task.running {
            Some((context, _)) => self.combiner.run((context, task), sink, map),
            None => {
                // A sampled key may become a boundary, which must not part a group.
                let mut groups = |key: &[u8], value: &[u8]| {
                    sink.put(self.group.map_or(Ok(key), |group| group(key))?, value)
                };
                map(&mut Output::new(Target::Shuffle(&mut groups), task, &mut Scratch::default()))
            }
        }
    }

    fn partition(&self, key: &[u8], reducers: u32) -> Result<u32> {
        match (&self.partitioner, self.group) {
            (Partitioner::Custom(partition), _) => partition(key, reducers),
            (_, Some(group)) => Ok(hash_partition(group(key)?, reducers)),
            (_, None) => Ok(hash_partition(key, reducers)),
        }
    }

    fn is_total_order(&self) -> bool {
        matches!(self.partitioner, Partitioner::TotalOrder)
    }

    fn has_own_partitioner(&self) -> bool {
        matches!(self.partitioner, Partitioner::Custom(_))
    }

    fn print_key(&self, key: &[u8]) -> Vec<u8> {
        print_key::<K>(key)
    }
}

//! The reduce side of a job.

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::sync::Arc;

use mr_core::text::excerpt;
use mr_engine::{Groups, catch_panic};

use crate::key::print_key;
use crate::mapping::Shuffle;
use crate::output::{Scratch, Target};
use crate::values::{Source, Stream};
use crate::{Context, Job, Key, Mapped, Output, Result, SortedValues, Task, Value, Values};

/// A reducer with state. [`Job::reducer`] sets one up for each task. It is written as a
/// [`Mapper`](crate::Mapper) is.
pub trait Reducer {
    /// The keys that it takes.
    type Key: Key + ?Sized;
    /// The values that it takes.
    type Value: Value + ?Sized;
    /// The keys that it gives.
    type OutKey: Key + ?Sized;
    /// The values that it gives.
    type OutValue: Value + ?Sized;

    /// Called for each key, in order.
    fn reduce(
        &mut self,
        key: &Self::Key,
        values: Values<Self::Value>,
        out: &mut Output<Self::OutKey, Self::OutValue>,
    ) -> Result<()>;

    /// Called after the last key.
    fn finish(&mut self, _out: &mut Output<Self::OutKey, Self::OutValue>) -> Result<()> {
        Ok(())
    }
}

/// Reduces all of a task's input.
type ReduceLoop<K, V> = dyn Fn(&mut Groups, &mut Output<K, V>) -> Result<()> + Send + Sync;

/// The stage of a [`Job`] whose reducers give keys of type `K` and values of type `V`.
pub struct Reduced<K: ?Sized, V: ?Sized> {
    pub(crate) shuffle: Arc<dyn Shuffle>,
    /// The same mappers, if the job named no reducer and so can do without.
    pub(crate) map_only: Option<Arc<Mapped<K, V>>>,
    pub(crate) reducer: Box<ReduceLoop<K, V>>,
}

impl<K: Key + ?Sized, V: Value + ?Sized> Reduced<K, V> {
    fn identity(mapped: Mapped<K, V>) -> Self {
        let reducer = |groups: &mut Groups, out: &mut Output<K, V>| {
            each_key(groups, |key: &K, mut values: Values<V>| {
                while let Some(value) = values.next_value() {
                    out.emit(key, value.borrow())?;
                }
                Ok(())
            })
        };
        let mapped = Arc::new(mapped);
        Self { shuffle: mapped.clone(), map_only: Some(mapped), reducer: Box::new(reducer) }
    }
}

struct SameKey<'a, 't>(&'a mut Groups<'t>, &'a [u8]);

impl Source for SameKey<'_, '_> {
    #[inline]
    fn next(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        Ok(self.0.next_value(self.1)?.map(|value| (&[][..], value)))
    }
}

struct SamePrefix<'a, 't>(&'a mut Groups<'t>, &'a [u8]);

impl Source for SamePrefix<'_, '_> {
    fn next(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        self.0.next_with_prefix(self.1)
    }
}

/// Names the key if `reduce` fails, but not if the values do.
#[inline]
fn each_group<K: Key + ?Sized>(
    groups: &mut Groups,
    mut reduce: impl FnMut(&mut Groups, &[u8], &mut Option<crate::Error>) -> Result<()>,
) -> Result<()> {
    let (mut key, mut error, mut is_reducing) = (Vec::new(), None, false);
    let reduced = catch_panic(|| {
        while error.is_none() && groups.next_key(&mut key)? {
            is_reducing = true;
            reduce(groups, &key, &mut error)?;
            is_reducing = false;
        }
        Ok(())
    });
    match error {
        Some(error) => Err(error),
        None if is_reducing && !reduced.as_ref().is_err_and(mr_engine::is_failure_to_write) => reduced
            .with_context(|| format!("the reducer failed on the key {}", excerpt(&print_key::<K>(&key)))),
        None => reduced,
    }
}

#[inline]
fn each_key<K: Key + ?Sized, V: Value + ?Sized>(
    groups: &mut Groups,
    mut reduce: impl FnMut(&K, Values<V>) -> Result<()>,
) -> Result<()> {
    each_group::<K>(groups, |groups, key, error| {
        reduce(K::decode(key)?.borrow(), Values::new(Stream { source: &mut SameKey(groups, key), error }))
    })
}

impl<K: Key + ?Sized, V: Value + ?Sized> Job<Mapped<K, V>> {
    /// Calls `reduce` for each key, in order.
    pub fn reduce<K2: Key + ?Sized, V2: Value + ?Sized>(
        self,
        reduce: impl Fn(&K, Values<V>, &mut Output<K2, V2>) -> Result<()> + Send + Sync + 'static,
    ) -> Job<Reduced<K2, V2>> {
        self.reduce_by(Box::new(move |groups, out| each_key(groups, |key, values| reduce(key, values, out))))
    }

    /// Reduces with a [`Reducer`], which `set_up` makes at the start of each task.
    pub fn reducer<R: Reducer<Key = K, Value = V>>(
        self,
        set_up: impl Fn(&Task) -> Result<R> + Send + Sync + 'static,
    ) -> Job<Reduced<R::OutKey, R::OutValue>> {
        self.reduce_by(Box::new(move |groups, out| {
            let mut reducer = set_up(out.task()).context("the reducer's set-up failed")?;
            each_key(groups, |key, values| reducer.reduce(key, values, out))?;
            reducer.finish(out).context("the reducer's clean-up failed")
        }))
    }

    fn reduce_by<K2: ?Sized, V2: ?Sized>(self, reducer: Box<ReduceLoop<K2, V2>>) -> Job<Reduced<K2, V2>> {
        self.advance(|mapped| Reduced { shuffle: Arc::new(mapped), map_only: None, reducer })
    }
}

impl<G: Key<Owned = G> + Clone, S: Key<Owned = S> + Clone, V: Value + ?Sized> Job<Mapped<(G, S), V>> {
    /// A secondary sort. Keys are pairs: the first part chooses the reducer and makes a group, and the second
    /// orders the group's values.
    ///
    /// ```
    /// use std::cmp::Reverse;
    ///
    /// let job = mr::Job::new("hottest")
    ///     .map(|(city, heat): &(String, i32), out| out.emit(&(city.clone(), Reverse(*heat)), &()))
    ///     .reduce_sorted(|city, mut heats, out: &mut mr::Output<str, i32>| {
    ///         heats.next().map_or(Ok(()), |(Reverse(heat), ())| out.emit(city, &heat))
    ///     });
    /// let hottest = job.test([r#"["Oslo", -3]"#, r#"["Lima", 19]"#, r#"["Oslo", 12]"#])?;
    /// assert_eq!(hottest, [("Lima".to_owned(), 19), ("Oslo".to_owned(), 12)]);
    /// # Ok::<_, mr::Error>(())
    /// ```
    pub fn reduce_sorted<K2: Key + ?Sized, V2: Value + ?Sized>(
        mut self,
        reduce: impl Fn(&G, SortedValues<S, V>, &mut Output<K2, V2>) -> Result<()> + Send + Sync + 'static,
    ) -> Job<Reduced<K2, V2>> {
        self.stage.group = Some(|key| Ok(split_group::<G>(key)?.1));
        self.reduce_by(Box::new(move |groups, out| {
            each_group::<(G, S)>(groups, |groups, key, error| {
                let (group, prefix) = split_group::<G>(key)?;
                let source = &mut SamePrefix(groups, prefix);
                reduce(&group, SortedValues { stream: Stream { source, error }, types: PhantomData }, out)?;
                let mut rest = Stream { source, error };
                while rest.next(|_, _| Ok(())).is_some() {}
                Ok(())
            })
        }))
    }
}

/// The first part of an encoded pair, and its bytes.
fn split_group<G: Key>(key: &[u8]) -> Result<(G::Owned, &[u8])> {
    let mut rest = key;
    Ok((G::take(&mut rest)?, &key[..key.len() - rest.len()]))
}

impl<K: Key + ?Sized, V: Value + ?Sized> Job<Reduced<K, V>> {
    /// Passes each record of the reducer through a mapper, inside the reduce task. Such a chain job is never uber.
    pub fn then<K2: Key + ?Sized, V2: Value + ?Sized>(
        mut self,
        map: impl Fn(&K, &V, &mut Output<K2, V2>) -> Result<()> + Send + Sync + 'static,
    ) -> Job<Reduced<K2, V2>> {
        self.common.is_chain = true;
        self.advance(|Reduced { shuffle, reducer, .. }| {
            let chained = move |groups: &mut Groups, out: &mut Output<K2, V2>| {
                let task = out.task();
                let mut next = |key: &K, value: &V| map(key, value, out);
                reducer(groups, &mut Output::new(Target::Typed(&mut next), task, &mut Scratch::default()))
            };
            Reduced { shuffle, map_only: None, reducer: Box::new(chained) }
        })
    }
}

/// A stage at which a [`Job`] can run: [`Mapped`] or [`Reduced`].
pub trait Stage {
    /// The keys of the job's output.
    type Key: Key + ?Sized;
    /// The values of the job's output.
    type Value: Value + ?Sized;

    #[doc(hidden)]
    fn complete(self) -> Reduced<Self::Key, Self::Value>;
}

impl<K: Key + ?Sized, V: Value + ?Sized> Stage for Mapped<K, V> {
    type Key = K;
    type Value = V;

    fn complete(self) -> Reduced<K, V> {
        assert!(!self.mappers.is_empty(), "`inputs()` needs a `map_input` after it");
        Reduced::identity(self)
    }
}

impl<K: Key + ?Sized, V: Value + ?Sized> Stage for Reduced<K, V> {
    type Key = K;
    type Value = V;

    fn complete(self) -> Self {
        self
    }
}

//! Hadoop Streaming: jobs whose mappers, combiner and reducer are commands, or a few built-in classes.

mod aggregate;
mod command_line;
mod drain;
mod environment;
mod failure;
mod feeding;
mod hadoop_commands;
mod key_spec;
mod keys;
mod launch;
mod pace;
mod pipe_size;
mod pipeline;
mod process;
mod protocol;
mod records;
mod script;
mod selection;
mod setup;
#[cfg(test)]
mod tests;
mod typed_bytes;

use anyhow::Result;
use mr_core::properties::HADOOP_COMPATIBLE;

use self::aggregate::Aggregate;
pub use self::command_line::{CommandLine, is_below};
use self::environment::Environment;
use self::feeding::Feeder;
pub use self::keys::{Keys, refuse_key_fields};
use self::pipeline::Chain;
use self::records::{Records, Shape, TextOutput, Type, pack_value, unpack_value};
pub use self::script::Script;
use self::selection::Selection;
use crate::repeats::Repeats;
use crate::{Combining, Context, Form, Groups, Input, Logic, MapOutput, Part, Sink, Sorted};

pub struct Streaming {
    /// What the input format gives.
    input: Shape,
    mapper: Mapper,
    /// What the mapper gives.
    shuffled: Shape,
    keys: Keys,
    combiner: Option<Chain>,
    reducer: Reducer,
    /// The commands that get what `reducer` gives.
    reduce_chain: Option<Chain>,
    output_separator: Vec<u8>,
}

enum Mapper {
    Commands { chain: Chain, hides_key: bool },
    Identity,
    Selection { selection: Selection, hides_key: bool },
}

enum Reducer {
    Identity,
    Selection(Selection),
    Aggregate,
}

impl Logic for Streaming {
    fn map(&self, context: &Context, input: &mut Input, output: MapOutput) -> Result<()> {
        let env = Environment::new(context, Some(input.split));
        match (output, &self.combiner) {
            (MapOutput::Part(part), _) if self.passes_rows() && part.form() == Form::Objects => {
                pass_rows(input, part)
            }
            (MapOutput::Part(part), _) => self.run_mapper(&env, input, &mut self.output(part, self.shuffled)),
            (MapOutput::Shuffle(sink), None) => {
                let mut repeats = Repeats::new(context, sink);
                self.run_mapper(&env, input, &mut self.packing(&mut repeats))?;
                repeats.finish()
            }
            (MapOutput::Shuffle(sink), Some(chain)) => {
                let mut combiner =
                    Combining::new(context, |sorted: &Sorted| self.run_combiner(&env, chain, sorted, sink));
                self.run_mapper(&env, input, &mut self.packing(&mut combiner))?;
                combiner.flush()
            }
        }
    }

    fn reduce(&self, context: &Context, groups: &mut Groups, part: &mut Part) -> Result<()> {
        let shape = if matches!(self.reducer, Reducer::Identity) { self.shuffled } else { Shape::TEXT };
        let Some(chain) = &self.reduce_chain else {
            return self.run_reducer(context, groups, &mut self.output(part, shape));
        };
        let env = Environment::new(context, None);
        let spec = context.task.spec;
        // An only reducer gets all that `map | sort | reduce` would give it, even if that is nothing.
        if groups.is_empty() && (spec.reduces() > 1 || spec.properties.get(&HADOOP_COMPATIBLE)) {
            // As in Hadoop, it runs and may fail, but neither its output nor its counters are kept.
            let counters = context.output.borrow().counters.clone();
            chain.start(&env, shape, &mut |_: &[u8], _: Option<&[u8]>| Ok(()))?.finish()?;
            context.output.borrow_mut().counters = counters;
            return Ok(());
        }
        let mut output = self.output(part, chain.cutting.shape());
        let mut pipeline = chain.start(&env, shape, &mut output)?;
        self.run_reducer(context, groups, &mut pipeline)?;
        pipeline.finish()
    }

    fn reads_offsets(&self) -> bool {
        let hides_key = matches!(
            self.mapper,
            Mapper::Commands { hides_key: true, .. } | Mapper::Selection { hides_key: true, .. }
        );
        self.input.key == Type::Offset && !hides_key
    }

    fn sample(&self, context: &Context, input: &mut Input, keys: &mut dyn Sink) -> Result<()> {
        let (env, mut keys) = (Environment::new(context, Some(input.split)), self.packing(keys));
        match &self.mapper {
            Mapper::Commands { chain, hides_key } => {
                self.feeder(chain, *hides_key, &env).sample(input, &mut keys)
            }
            _ => self.run_mapper(&env, input, &mut keys),
        }
    }

    fn partition(&self, key: &[u8], reducers: u32) -> Result<u32> {
        Ok(self.keys.partition(key, reducers))
    }

    fn print_key(&self, key: &[u8]) -> Vec<u8> {
        self.keys.text(self.keys.unpack(key), &mut Vec::new()).into()
    }
}

/// With no command, they keep their types.
fn pass_rows(input: &mut Input, part: &mut Part) -> Result<()> {
    while input.advance(true)? {
        match input.rows() {
            Some(rows) => part.write_rows(rows.map(|(_, row)| row), input.is_one_file())?,
            None => part.write_lines(input.block().bytes)?,
        }
    }
    Ok(())
}

impl Streaming {
    fn passes_rows(&self) -> bool {
        matches!(&self.mapper, Mapper::Commands { chain, hides_key: true } if chain.commands.is_empty())
    }

    fn feeder<'a>(&self, chain: &'a Chain, hides_key: bool, env: &'a Environment<'a>) -> Feeder<'a> {
        Feeder { chain, env, shape: (!hides_key).then_some(self.input) }
    }

    fn output<'a, 't>(&'a self, part: &'a mut Part<'t>, shape: Shape) -> TextOutput<'a, 't> {
        TextOutput { part, shape, separator: &self.output_separator }
    }

    /// Gives records the form that they have in the shuffle.
    fn packing(&self, sink: &mut (impl Sink + ?Sized)) -> impl Records {
        let (mut key_scratch, mut value_scratch) = (Vec::new(), Vec::new());
        move |key: &[u8], value: Option<&[u8]>| {
            sink.put(self.keys.pack(key, &mut key_scratch), pack_value(value, &mut value_scratch))
        }
    }

    fn run_mapper(&self, env: &Environment, input: &mut Input, output: &mut impl Records) -> Result<()> {
        match &self.mapper {
            Mapper::Identity => {
                input.for_each_record(&mut |key: &[u8], value: &[u8]| output.put(key, Some(value)))
            }
            Mapper::Selection { selection, hides_key } => {
                input.for_each_record(&mut |key: &[u8], value: &[u8]| {
                    // Hadoop puts nothing between the two.
                    let mut record = Vec::new();
                    if !hides_key {
                        self.input.key.print(key, &mut record);
                    }
                    record.extend_from_slice(value);
                    let (key, value) = selection.select(&record);
                    output.put(&key.unwrap_or_default(), Some(&value.unwrap_or_default()))
                })
            }
            Mapper::Commands { chain, hides_key } => self.feeder(chain, *hides_key, env).run(input, output),
        }
    }

    fn run_combiner(
        &self,
        env: &Environment,
        chain: &Chain,
        sorted: &Sorted,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let mut output = self.packing(sink);
        let mut pipeline = chain.start(env, self.shuffled, &mut output)?;
        for (key, value) in (0..).map_while(|index| sorted.record(index)) {
            let (key, value) = (self.keys.unpack(key), unpack_value(value));
            pipeline.put(key, value.filter(|value| !value.is_empty() || chain.cutting.is_whole_key(key)))?;
        }
        pipeline.finish()
    }

    fn run_reducer(&self, context: &Context, groups: &mut Groups, output: &mut impl Records) -> Result<()> {
        let (mut packed, mut record) = (Vec::new(), Vec::new());
        while groups.next_key(&mut packed)? {
            let key = self.keys.unpack(&packed);
            match &self.reducer {
                Reducer::Identity => {
                    while let Some(value) = groups.next_value(&packed)? {
                        output.put(key, unpack_value(value))?;
                    }
                }
                Reducer::Selection(selection) => {
                    while let Some(value) = groups.next_value(&packed)? {
                        record.clear();
                        self.shuffled.key.print(key, &mut record);
                        record.extend_from_slice(selection.separator());
                        self.shuffled.value.print(unpack_value(value).unwrap_or_default(), &mut record);
                        if let (Some(key), value) = selection.select(&record) {
                            output.put(&key, value.as_deref())?;
                        }
                    }
                }
                Reducer::Aggregate => {
                    record.clear();
                    let mut aggregate =
                        Aggregate::new(self.keys.text(key, &mut record), context.limits.merge_bytes)?;
                    let mut text = Vec::new();
                    while let Some(value) = groups.next_value(&packed)? {
                        text.clear();
                        self.shuffled.value.print(unpack_value(value).unwrap_or_default(), &mut text);
                        aggregate.add(&text)?;
                    }
                    aggregate.finish(output)?;
                }
            }
        }
        Ok(())
    }
}

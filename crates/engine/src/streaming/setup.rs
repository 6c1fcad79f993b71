//! From a job's commands and properties to the steps that its tasks run.

use anyhow::{Result, ensure};
use mr_core::job::Commands;
use mr_core::properties::classes::{InputFormat, Partitioner, Protocol, class_name};
use mr_core::properties::*;

use super::keys::Keys;
use super::pipeline::Chain;
use super::protocol::{Cutting, Joining};
use super::records::{Shape, Type};
use super::selection::Selection;
use super::{Mapper, Reducer, Streaming};

/// A mapper, combiner or reducer that is Hadoop's own code, and ours.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Identity,
    Selection,
    Aggregate,
}

impl Class {
    /// None for a command.
    fn of(command: &str) -> Result<Option<Self>> {
        let is_hadoops = class_name(command) != command.trim();
        Ok(match class_name(command) {
            "aggregate" => Some(Self::Aggregate),
            _ if !is_hadoops => None,
            "IdentityMapper" | "IdentityReducer" => Some(Self::Identity),
            "FieldSelectionMapReduce" => Some(Self::Selection),
            "ValueAggregatorReducer" | "ValueAggregatorCombiner" => Some(Self::Aggregate),
            _ => anyhow::bail!(
                "mr has nothing built in for the class {command:?}\n\
                 hint: give a command, IdentityMapper, IdentityReducer, FieldSelectionMapReduce or aggregate"
            ),
        })
    }
}

fn with_role(role: &'static str, commands: &[String]) -> Vec<(&'static str, String)> {
    commands.iter().map(|command| (role, command.clone())).collect()
}

impl Streaming {
    /// Its errors are in the job's flags.
    pub fn new(commands: &Commands, settings: &Properties) -> Result<Self> {
        let format = settings.get(&INPUT_FORMAT);
        let has_text_keys = matches!(format, InputFormat::KeyValue | InputFormat::SequenceFile);
        let input = Shape { key: if has_text_keys { Type::Text } else { Type::Offset }, value: Type::Text };
        let cutting = |protocol, separator, key_fields: u32| Cutting {
            protocol,
            separator,
            key_fields: key_fields as usize,
            pads_bare_key: settings.get(&SEPARATE_BARE_KEY),
        };
        let map_cutting =
            |protocol| cutting(protocol, settings.get(&MAP_OUTPUT_SEPARATOR), settings.get(&MAP_KEY_FIELDS));

        let classes =
            commands.mappers.iter().map(|command| Class::of(command)).collect::<Result<Vec<_>>>()?;
        let (reads, writes) = (settings.get(&MAP_INPUT), settings.get(&MAP_OUTPUT));
        let (mapper, shuffled) = match classes[..] {
            [Some(Class::Identity)] => (Mapper::Identity, input),
            [] if reads != Protocol::Text || writes != Protocol::Text => (Mapper::Identity, input),
            [Some(Class::Selection)] => {
                let selection = Selection::new(&MAP_SELECTION, settings)?;
                (Mapper::Selection { selection, hides_key: format == InputFormat::Text }, Shape::TEXT)
            }
            _ => {
                ensure!(
                    classes.iter().all(Option::is_none),
                    "a class cannot be one of several mappers, and aggregate is a reducer\nhint: use commands"
                );
                let joining =
                    Joining { protocol: reads, separator: settings.get(&MAP_INPUT_SEPARATOR).into() };
                let commands = with_role("mapper", &commands.mappers);
                let chain = Chain { commands, joining, cutting: map_cutting(writes) };
                let hides_key = reads == Protocol::Text
                    && settings.get(&IGNORE_INPUT_KEY).unwrap_or(matches!(
                        format,
                        InputFormat::Text | InputFormat::Csv | InputFormat::Parquet | InputFormat::WholeFile
                    ));
                let shape = chain.cutting.shape();
                (Mapper::Commands { chain, hides_key }, shape)
            }
        };

        // A combiner need never run. A class is left out, as is a command that would turn offsets into text.
        let combiner = match &commands.combiner {
            Some(command) if Class::of(command)?.is_none() && shuffled.key != Type::Offset => {
                let cutting = map_cutting(if shuffled == Shape::TEXT { Protocol::Text } else { writes });
                let joining = Joining { protocol: cutting.protocol, separator: cutting.separator.clone() };
                Some(Chain { commands: vec![("combiner", command.clone())], joining, cutting })
            }
            _ => None,
        };

        let mut piped = Vec::new();
        let reducer = match commands.reducer.as_deref().map_or(Ok(Some(Class::Identity)), Class::of)? {
            Some(Class::Identity) => Reducer::Identity,
            Some(Class::Selection) => Reducer::Selection(Selection::new(&REDUCE_SELECTION, settings)?),
            Some(Class::Aggregate) => Reducer::Aggregate,
            None => {
                piped = with_role("reducer", commands.reducer.as_slice());
                Reducer::Identity
            }
        };
        piped.extend(with_role("mapper after the reducer", &commands.after_reduce));
        let reduce_chain = (!piped.is_empty()).then(|| Chain {
            commands: piped,
            joining: Joining {
                protocol: settings.get(&REDUCE_INPUT),
                separator: settings.get(&REDUCE_INPUT_SEPARATOR).into(),
            },
            cutting: cutting(
                settings.get(&REDUCE_OUTPUT),
                settings.get(&REDUCE_OUTPUT_SEPARATOR),
                settings.get(&REDUCE_KEY_FIELDS),
            ),
        });
        let (keys, output_separator) =
            (Keys::new(shuffled.key, settings)?, settings.get(&OUTPUT_SEPARATOR).into());
        if let Mapper::Commands { chain: Chain { cutting, .. }, .. } = &mapper
            && cutting.protocol == Protocol::Text
            && settings.get(&REDUCES) > 0
        {
            keys.check_within(cutting.key_fields, &cutting.separator)?;
        }
        if matches!(mapper, Mapper::Identity) && format == InputFormat::KeyValue && settings.get(&REDUCES) > 0
        {
            let cut_at = settings.get(&INPUT_KEY_SEPARATOR);
            keys.check_within(1, &cut_at[..cut_at.len().min(1)])
                .map_err(|error| anyhow::anyhow!("{error}, with the mapper cat"))?;
        }
        ensure!(
            settings.get(&PARTITIONER) != Partitioner::TotalOrder || !keys.has_own_partitioner(),
            "--total-order gives each part a range of keys, so it cannot obey a partitioner\nhint: leave out one of the two"
        );
        Ok(Self { input, mapper, shuffled, keys, combiner, reducer, reduce_chain, output_separator })
    }
}

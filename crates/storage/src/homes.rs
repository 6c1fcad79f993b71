//! Which hosts and racks hold each split.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use mr_core::allocation::Places;
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_core::task::Split;

use crate::file_system::Block;
use crate::mount::mount;

/// For each split, those of the block that it reads most of. Empty if none has any.
pub fn homes_of(splits: &[Split], settings: &Properties) -> Result<Vec<Places>> {
    let mut by_file_system: BTreeMap<Location, BTreeSet<&Path>> = BTreeMap::new();
    for (file, _) in splits.iter().filter(|split| split.kept().is_none()).flat_map(Split::pieces) {
        if let Location::Url { .. } = file.location {
            by_file_system.entry(file.location.with_path("")).or_default().insert(file.location.path());
        }
    }
    let mut blocks = BTreeMap::new();
    for (root, paths) in by_file_system {
        let paths = Vec::from_iter(paths);
        blocks.extend(
            paths.iter().map(|path| root.with_path(path)).zip(mount(&root, settings)?.blocks(&paths)?),
        );
    }
    if blocks.is_empty() && splits.iter().flat_map(|split| &split.opaque).all(|own| own.hosts.is_empty()) {
        return Ok(Vec::new());
    }
    // A million splits name the same few hosts.
    let mut names: BTreeMap<&str, Arc<str>> = BTreeMap::new();
    let homes = splits.iter().map(|split| {
        let of_block = main_block(split, &blocks).into_iter().flat_map(|block| &block.places);
        let places =
            BTreeSet::from_iter(of_block.chain(split.opaque.iter().flat_map(|own| &own.hosts))).into_iter();
        places.map(|place| names.entry(place).or_insert_with(|| place.as_str().into()).clone()).collect()
    });
    Ok(homes.collect())
}

fn main_block<'b>(split: &Split, blocks: &'b BTreeMap<Location, Vec<Block>>) -> Option<&'b Block> {
    let (file, range) = split.pieces().max_by_key(|(_, range)| range.end - range.start)?;
    let (blocks, middle) = (blocks.get(&file.location)?, range.start.midpoint(range.end));
    blocks[..blocks.partition_point(|block| block.offset <= middle)].last()
}

//! The list of finished maps, which every reduce follows.

use std::collections::BTreeMap;

use mr_core::ids::{AttemptId, NodeId, TaskId};
use mr_proto::MapOutputPage;
use tokio::sync::watch;

#[derive(Clone, Debug)]
pub struct MapOutput {
    pub attempt: AttemptId,
    /// The split's place in the input.
    pub order: u32,
    /// `None` for a map whose failure the job tolerates.
    pub node: Option<NodeId>,
}

/// In the order in which the maps finished. It only grows, so a reader need only keep its position.
/// Output that was lost is blanked, so that no reduce that starts later can read it.
pub type MapFeed = watch::Receiver<Vec<Option<MapOutput>>>;

#[derive(Default)]
pub struct FinishedMaps {
    list: watch::Sender<Vec<Option<MapOutput>>>,
    positions: BTreeMap<AttemptId, usize>,
}

impl FinishedMaps {
    pub fn feed(&self) -> MapFeed {
        self.list.subscribe()
    }

    pub fn add(&mut self, output: MapOutput) {
        self.positions.insert(output.attempt, self.list.borrow().len());
        self.list.send_modify(|list| list.push(Some(output)));
    }

    pub fn withdraw(&mut self, attempt: AttemptId) {
        if let Some(position) = self.positions.remove(&attempt) {
            self.list.send_modify(|list| list[position] = None);
        }
    }
}

pub fn encode_page(outputs: &[Option<MapOutput>]) -> MapOutputPage {
    let (mut page, mut holders) = (MapOutputPage::default(), BTreeMap::new());
    for MapOutput { attempt, order, node } in outputs.iter().flatten() {
        page.maps.push(attempt.task.index);
        page.attempts.push(attempt.number);
        page.orders.push(*order);
        page.holders.push(node.as_ref().map_or(0, |node| {
            *holders.entry(node).or_insert_with(|| {
                page.nodes.push(node.to_string());
                page.nodes.len() as u32
            })
        }));
    }
    page
}

pub fn decode_page(page: MapOutputPage) -> impl Iterator<Item = Option<MapOutput>> {
    let nodes: Vec<_> = page.nodes.iter().map(|node| NodeId::new(node)).collect();
    let columns = page.maps.into_iter().zip(page.attempts).zip(page.orders).zip(page.holders);
    columns.map(move |(((map, number), order), holder)| {
        let node = match holder {
            0 => None,
            place => Some(nodes.get(place as usize - 1)?.clone()),
        };
        Some(MapOutput { attempt: TaskId::map(map).attempt(number), order, node })
    })
}

//! A worker's key in the shuffle: its group, its order within that, and the group's length.
//!
//! No group starts with another, and none with a zero byte, so the length has no say in the sorting.

use anyhow::{Context, Result};

use crate::Sink;

/// In place of a length, it marks a record for the reduce that the key names.
const BROADCAST: u32 = u32::MAX;

pub(super) fn group_of(key: &[u8]) -> &[u8] {
    let Some((rest, len)) = key.split_last_chunk() else { return key };
    rest.get(..u32::from_le_bytes(*len) as usize).unwrap_or(&rest[..0])
}

pub(super) fn partition(key: &[u8], reducers: u32) -> u32 {
    match (group_of(key), key.get(1..).and_then(<[u8]>::first_chunk)) {
        ([], Some(reduce)) if key.ends_with(&BROADCAST.to_le_bytes()) => u32::from_be_bytes(*reduce),
        (group, _) => crc32fast::hash(group) % reducers,
    }
}

/// Every reduce gets the value before all others, in a group of its own.
pub(super) fn broadcast(value: &[u8], reducers: u32, sink: &mut dyn Sink) -> Result<()> {
    (0..reducers).try_for_each(|reduce| {
        sink.put(&[&[0][..], &reduce.to_be_bytes(), &BROADCAST.to_le_bytes()].concat(), value)
    })
}

/// `message` holds three lists in MessagePack: of groups, of orders unless there are none, and of values.
pub(super) fn put_pairs(message: &[u8], sink: &mut dyn Sink) -> Result<()> {
    let [groups, orders, values]: [Vec<&[u8]>; 3] =
        rmp_serde::from_slice(message).context("the worker sent damaged records")?;
    let mut key = Vec::new();
    for (index, (group, value)) in groups.iter().zip(values).enumerate() {
        key.clear();
        key.extend_from_slice(group);
        key.extend_from_slice(orders.get(index).copied().unwrap_or_default());
        key.extend((group.len() as u32).to_le_bytes());
        sink.put(&key, value)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_goes_to_one_reduce_and_a_broadcast_to_each_before_all_else() {
        let mut keys = Vec::new();
        let mut sink = |key: &[u8], _: &[u8]| {
            keys.push(key.to_vec());
            Ok(())
        };
        put_pairs(b"\x93\x92\xc4\x01g\xc4\x01g\x92\xc4\x01a\xc4\x02bb\x92\xc4\x00\xc4\x00", &mut sink)
            .unwrap();
        broadcast(b"", 3, &mut sink).unwrap();
        keys.sort();
        assert_eq!(Vec::from_iter(keys.iter().map(|key| group_of(key))), [&b""[..], b"", b"", b"g", b"g"]);
        let own = partition(&keys[3], 3);
        assert_eq!(Vec::from_iter(keys.iter().map(|key| partition(key, 3))), [0, 1, 2, own, own]);
    }
}

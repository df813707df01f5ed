//! What happens to an output's records on the way to a sink or a further child: `keep`, then
//! `where` and `select`.

use arrow_array::UInt32Array;
use weir_core::{
    Emitted, RowFailure,
    records::{Column, Records},
};
use weir_formats::Decoded;

use super::{graph::TransformGraph, node::Edge, record_id::RecordOrigin};

impl TransformGraph {
    /// `row_of` gives the decoded row of an origin of `output`, and `source_of` what its id derives
    /// from. Also returns the rows of `output` that failed. An error fails the step.
    pub(super) fn along(
        &self,
        edge: &Edge,
        output: &Emitted,
        decoded: &Decoded,
        row_of: impl Fn(u32) -> Option<u32>,
        source_of: impl Fn(u32) -> Option<RecordOrigin>,
    ) -> Result<(Emitted, Vec<RowFailure>), String> {
        let (rows, origins) = (output.records.rows(), output.origins.as_deref());
        if rows == 0 {
            return Ok((output.clone(), Vec::new()));
        }
        let members = edge.projection.iter().flat_map(|it| &it.members);
        let wanted = edge.kept.iter().chain(members.map(|it| &it.1));
        let mut kept = Vec::from_iter(wanted.map(|&at| decoded.records.columns()[at].clone()));
        let is_whole_batch = rows == decoded.records.rows()
            && origins.is_some_and(|it| (0..).zip(it).all(|(row, &it)| row_of(it) == Some(row)));
        if !kept.is_empty() && !is_whole_batch {
            let indices = match origins {
                Some(origins) => origins.iter().map(|&it| row_of(it)).collect(),
                None => UInt32Array::new_null(rows),
            };
            kept = self.take_kept(edge, &kept, &indices, &decoded.records)?;
        }
        let members = kept.split_off(edge.kept.len());
        if let (Some(ids), Some(identity)) = (&edge.ids, &self.identity) {
            let sources = (0..rows).map(|row| source_of(origins?[row]));
            kept.insert(ids.place, ids.column(identity, decoded, sources));
        }
        let emitted = Emitted {
            records: output.records.clone().with_columns(kept),
            origins: output.origins.clone(),
        };
        match &edge.projection {
            Some(projection) => projection.apply(&emitted, members),
            None => Ok((emitted, Vec::new())),
        }
    }

    /// A child chooses the origins, and could have one large message copied a million times.
    fn take_kept(
        &self,
        edge: &Edge,
        kept: &[Column],
        indices: &UInt32Array,
        decoded: &Records,
    ) -> Result<Vec<Column>, String> {
        let node = &self.nodes[edge.node];
        let budget = node.max_result.0 + decoded.bytes();
        let rows = indices.iter().flatten().map(|row| row as usize);
        let mut sizes = rows.flat_map(|row| kept.iter().map(move |it| it.bytes(row..row + 1)));
        if sizes.try_fold(budget, usize::checked_sub).is_none() {
            return Err(format!(
                "the result of child `{}` with its `keep` fields is larger than `max_result` ({})",
                node.name, node.max_result
            ));
        }
        Ok(kept.iter().map(|column| column.take(indices)).collect())
    }
}

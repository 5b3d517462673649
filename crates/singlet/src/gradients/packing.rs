//! Where variables lie end to end in one array, as an optimizer packs them, their gradients do too.
//!
//! Each gradient is put in its place as soon as it is complete, so the kernel that computes it writes it there.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use singlet_ir::Layout;

use super::{Gradients, Owners, Pack, Parts};
use crate::Tensor;

/// The part of a larger array that a variable's value takes up.
#[derive(Clone)]
pub struct SlabPart {
    /// The id of the array's node.
    array: u64,
    array_len: usize,
    layout: Layout,
}

impl SlabPart {
    /// `None` unless `value` is a part of its array, with no gaps.
    pub fn of(value: &Tensor) -> Option<Self> {
        let (node, layout) = (&value.view().node, value.layout());
        let is_part = (1..node.len).contains(&layout.len()) && layout.permute(&layout.memory_order()).is_contiguous();
        is_part.then(|| Self { array: node.id, array_len: node.len, layout: layout.clone() })
    }
}

/// Gathers the gradients of one backward pass.
#[derive(Default)]
pub struct Collector {
    /// The variables whose gradients are to be packed, by id, with the number of terms that each still waits for.
    awaited: FxHashMap<u64, (SlabPart, usize)>,
    /// By the id of the variables' array.
    packed: FxHashMap<u64, (Option<Tensor>, Parts)>,
    alone: Vec<Pack>,
}

impl Collector {
    /// `terms` has a variable's id and place once for each term of its gradient.
    pub fn new(terms: impl IntoIterator<Item = (u64, SlabPart)>) -> Self {
        let mut this = Self::default();
        let mut arrays: FxHashMap<u64, (usize, Parts)> = FxHashMap::default();
        for (id, place) in terms {
            let (place, terms) = this.awaited.entry(id).or_insert((place, 0));
            if *terms == 0 {
                arrays.entry(place.array).or_insert((place.array_len, Vec::new())).1.push((id, place.layout.clone()));
            }
            *terms += 1;
        }
        // An array of which some part gets no gradient is not packed, since that part would hold no values.
        for (array, (len, mut parts)) in arrays {
            parts.sort_by_key(|(_, layout)| layout.offset);
            let end = parts
                .iter()
                .try_fold(0, |end, (_, layout)| (layout.offset == end as isize).then(|| end + layout.len()));
            if end == Some(len) {
                this.packed.insert(array, (None, parts));
            }
        }
        this.awaited.retain(|_, (place, _)| this.packed.contains_key(&place.array));
        this
    }

    /// Counts a term of the gradient of `id`, and says whether that is now complete and should be added at once.
    pub fn completes(&mut self, id: u64) -> bool {
        self.awaited.get_mut(&id).is_some_and(|(_, terms)| {
            *terms -= 1;
            *terms == 0
        })
    }

    /// Takes the whole gradients of some variables, each after its id.
    pub fn add(&mut self, gradients: &[(u64, Tensor)]) {
        let mut placed = Vec::new();
        for (id, gradient) in gradients {
            match self.awaited.remove(id) {
                Some((place, _)) => placed.push((place, gradient)),
                None => self.alone.push(Pack { values: gradient.clone(), owners: Owners::One(*id) }),
            }
        }
        for together in placed.chunk_by(|(a, _), (b, _)| a.array == b.array) {
            let (SlabPart { array, array_len, .. }, first) = &together[0];
            let (values, _) = self.packed.get_mut(array).expect("only packed variables are awaited");
            let base = values.take().unwrap_or_else(|| first.blank(&[*array_len], &[0]));
            let parts: Vec<_> = together.iter().map(|(place, gradient)| (place.layout.clone(), *gradient)).collect();
            *values = Some(base.overwrite_each(&parts));
        }
    }

    pub fn finish(self) -> Gradients {
        let packed = self.packed.into_values().map(|(values, parts)| Pack {
            values: values.expect("every awaited gradient has come"),
            owners: Owners::Packed(parts.into()),
        });
        // A fixed order, so that the norm always adds up alike.
        let packs: BTreeMap<u64, Pack> = packed.chain(self.alone).map(|pack| (pack.owners.first(), pack)).collect();
        Gradients::new(packs.into_values().collect())
    }
}

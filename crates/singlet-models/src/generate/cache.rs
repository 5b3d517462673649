//! The keys and values that generation keeps from one token to the next.

use singlet::Tensor;

use crate::error::Result;

/// Each is `[rows, heads, positions, head width]`.
pub(crate) struct KeysAndValues {
    pub keys: Tensor,
    pub values: Tensor,
}

/// What one self-attention layer has seen so far.
#[derive(Default)]
pub(crate) struct Past {
    /// With room for later positions, so that most steps write in place.
    stored: Option<KeysAndValues>,
    length: usize,
}

impl KeysAndValues {
    fn map(self, change: impl Fn(&Tensor) -> singlet::Result<Tensor>) -> Result<Self> {
        Ok(Self { keys: change(&self.keys)?, values: change(&self.values)? })
    }
}

impl Past {
    const LEAST_ROOM: usize = 16;

    /// Adds `new` positions, and gives all of them.
    pub fn extend(&mut self, new: KeysAndValues) -> Result<KeysAndValues> {
        let (start, end) = (self.length, self.length + new.keys.size(2)?);
        let (old_keys, old_values) = self.stored.take().map(|old| (old.keys, old.values)).unzip();
        let append = |old: Option<Tensor>, new: &Tensor| match old {
            Some(old) if end <= old.size(2)? => old.slice_update(2, start, new),
            outgrown => {
                let mut shape = new.shape().to_vec();
                shape[2] = Self::LEAST_ROOM.max(2 * end);
                let mut room = Tensor::zeros(&shape, new.dtype(), new.device())?;
                if let Some(old) = outgrown {
                    room = room.slice_update(2, 0, &old)?;
                }
                room.slice_update(2, start, new)
            }
        };
        let (keys, values) = (append(old_keys, &new.keys)?, append(old_values, &new.values)?);
        let seen = KeysAndValues { keys: keys.narrow(2, 0, end)?, values: values.narrow(2, 0, end)? };
        *self = Self { stored: Some(KeysAndValues { keys, values }), length: end };
        Ok(seen)
    }

    /// Makes row `i` a copy of what was row `parents[i]`.
    pub fn reorder(&mut self, parents: &Tensor) -> Result<()> {
        self.stored = self.stored.take().map(|old| old.map(|old| old.index_select(0, parents))).transpose()?;
        Ok(())
    }
}

//! A dense or sparse reference point that is subtracted from rows.

use crate::Result;
use crate::kernel::tile::Tile;
use crate::runtime::memory;

/// The reference point that is subtracted from the rows of a cluster before they are summed.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Anchor {
    #[default]
    Zero,
    Dense(Vec<f64>),
    /// `(column, value)` pairs.
    Sparse(Vec<(u32, f64)>),
}

impl Anchor {
    /// Copies row `row` of `tile`. The result is sparse if the tile is sparse.
    pub fn from_row(tile: &Tile, row: usize, dim: usize) -> Result<Self> {
        if let Tile::Sparse(_) = tile {
            let mut entries = Vec::new();
            tile.for_each_entry(row, |column, value| entries.push((column as u32, value)));
            return Ok(Self::Sparse(entries));
        }
        let mut values = memory::allocate_zeroed(dim)?;
        tile.copy_row(row, &mut values);
        Ok(Self::Dense(values))
    }

    /// Builds a sparse anchor from the nonzero elements of `point`.
    pub fn from_nonzeros(point: &[f64]) -> Self {
        Self::Sparse((0..).zip(point.iter().copied()).filter(|entry| entry.1 != 0.0).collect())
    }

    /// Calls `visit(column, value)` for each stored element.
    #[inline(always)]
    pub fn for_each_entry(&self, mut visit: impl FnMut(usize, f64)) {
        match self {
            Self::Zero => {}
            Self::Dense(values) => {
                values.iter().enumerate().for_each(|(column, &value)| visit(column, value))
            }
            Self::Sparse(entries) => {
                entries.iter().for_each(|&(column, value)| visit(column as usize, value))
            }
        }
    }

    /// Calls `visit(column, difference)` for each nonzero element of row `row` minus the anchor.
    ///
    /// `scratch` must hold at least `dim` zeros, and is all zeros again on return.
    pub fn for_each_difference(
        &self,
        tile: &Tile,
        row: usize,
        scratch: &mut [f64],
        mut visit: impl FnMut(usize, f64),
    ) {
        tile.for_each_entry(row, |column, value| scratch[column] = value);
        self.for_each_entry(|column, value| scratch[column] -= value);
        let mut take_difference = |column: usize, _| {
            let difference = std::mem::take(&mut scratch[column]);
            if difference != 0.0 {
                visit(column, difference);
            }
        };
        tile.for_each_entry(row, &mut take_difference);
        self.for_each_entry(take_difference);
    }
}

//! Centers that are packed once and searched many times, from any thread.
//!
//! The packed format depends on the [`Form`] of the rows, but not on their values: the normalization is
//! centered on the centers. Each format, and the partitions for `n_probe`, are built on first use.

use super::ivf::{IvfIndex, PackedPartitions};
use super::top_k::{TopKCenters, TopKPacker, TopKResult};
use crate::Result;
use crate::assign::plan::Shape;
use crate::assign::workspace::{FitData, with_points};
use crate::data::Form;
use crate::kernel::f64::vector;
use crate::kernel::normalization::{Normalization, Precision};
use crate::runtime::executor::Exec;
use crate::runtime::matrix::Matrix;
use std::sync::OnceLock;

pub(crate) struct PreparedIndex {
    centers: Matrix,
    groups: OnceLock<IvfIndex>,
    for_f32_rows: PackedFormats,
    for_f64_rows: PackedFormats,
    for_sparse_rows: PackedFormats,
}

/// The packed centers for rows of one form.
#[derive(Default)]
struct PackedFormats {
    all_centers: OnceLock<TopKCenters>,
    partitions: OnceLock<PackedPartitions>,
}

impl PreparedIndex {
    /// Packs `centers` for exact searches with rows of `expected_form`.
    pub fn new(centers: Matrix, expected_form: Form, exec: &Exec) -> Result<Self> {
        let index = Self {
            centers,
            groups: OnceLock::new(),
            for_f32_rows: PackedFormats::default(),
            for_f64_rows: PackedFormats::default(),
            for_sparse_rows: PackedFormats::default(),
        };
        index.get_or_pack_centers(expected_form, exec)?;
        Ok(index)
    }

    pub fn centers(&self) -> &Matrix {
        &self.centers
    }

    /// Whether a search with `n_probe` has built the partitions.
    #[cfg(feature = "python")]
    pub fn has_groups(&self) -> bool {
        self.groups.get().is_some()
    }

    /// Returns the `result_count` nearest centers of each row.
    pub fn search_exact(&self, data: &FitData, result_count: usize) -> Result<TopKResult> {
        self.get_or_pack_centers(data.dataset.form(), data.exec)?.search(data, &self.centers, result_count)
    }

    /// Returns the result of [`IvfIndex::search_top_k`]. `build_groups` partitions the centers on first use.
    pub fn search_probed(
        &self,
        data: &FitData,
        result_count: usize,
        n_probe: usize,
        build_groups: impl FnOnce(&Matrix) -> Result<IvfIndex>,
    ) -> Result<TopKResult> {
        let form = data.dataset.form();
        let groups = get_or_build(&self.groups, || build_groups(&self.centers))?;
        let packed = get_or_build(&self.get_formats(form).partitions, || {
            self.with_packer(form, data.exec, |packer| groups.pack(packer, &self.centers))
        })?;
        groups.search_packed(packed, data, &self.centers, result_count, n_probe)
    }

    fn get_formats(&self, form: Form) -> &PackedFormats {
        match form {
            Form::F32 => &self.for_f32_rows,
            Form::F64 => &self.for_f64_rows,
            Form::Sparse => &self.for_sparse_rows,
        }
    }

    fn get_or_pack_centers(&self, form: Form, exec: &Exec) -> Result<&TopKCenters> {
        get_or_build(&self.get_formats(form).all_centers, || {
            self.with_packer(form, exec, |packer| packer.pack_all(&self.centers))
        })
    }

    /// Calls `pack` with the packer for rows of `form`.
    fn with_packer<T>(
        &self,
        form: Form,
        exec: &Exec,
        pack: impl FnOnce(&TopKPacker) -> Result<T>,
    ) -> Result<T> {
        let centers = &self.centers;
        let center_normalization =
            || with_points(centers, None, exec, |data| Ok(data.dataset.normalization.clone()));
        let normalization = match form {
            Form::F32 => center_normalization()?.to_single_precision(),
            Form::F64 => center_normalization()?,
            // Shifting the origin would make the rows dense.
            Form::Sparse => {
                let max_squared_norm = centers.rows().map(vector::compute_squared_norm).fold(0.0, f64::max);
                Normalization::new(Vec::new(), max_squared_norm.sqrt(), Precision::Double)
            }
        };
        let shape = Shape::for_index(centers.len(), centers.dim, form == Form::Sparse);
        pack(&TopKPacker { shape, has_int8_copy: false, normalization: &normalization, exec })
    }
}

/// Returns the value of `cell`, and calls `build` first if it is empty.
///
/// Concurrent callers each build the value, which is the same for all. Waiting for another caller could
/// deadlock the thread pool or a forked child, and could not be cancelled.
fn get_or_build<T>(cell: &OnceLock<T>, build: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => build().map(|value| cell.get_or_init(|| value)),
    }
}

//! A stratified sample of the rows, with proportionally scaled capacities.

use super::limits::Capacities;
use crate::Result;
use crate::assign::FitData;
use crate::sample::resample_rows_by;

/// Dataset rows drawn with probability proportional to their supplies. A row can occur more than once.
pub(super) struct Sample {
    rows: Vec<u32>,
    pub capacities: Capacities<'static>,
}

impl Sample {
    pub fn draw(data: &FitData, capacities: &Capacities, count: usize, seed: u64) -> Result<Self> {
        let rows = resample_rows_by(data, count, seed, |row| capacities.supplies.get(row) as f64)?;
        Ok(Self { capacities: capacities.scale_to_sample(rows.len()), rows })
    }

    /// Returns the sampled rows of `full_data`, without weights.
    pub fn to_fit_data<'a>(&'a self, full_data: &FitData<'a>) -> FitData<'a> {
        full_data.subset(&self.rows).without_weights()
    }
}

//! The parameters of a bisecting fit.

use crate::init::Init;

/// The rule that selects the next leaf to split.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    /// The leaf with the highest inertia.
    #[default]
    BiggestInertia,
    /// The leaf with the most rows.
    LargestCluster,
    /// The leaf with the highest product of row count and inertia.
    SizeAndInertia,
}

#[derive(Clone, Copy)]
pub(crate) struct BisectParams<'a> {
    pub k: usize,
    pub init: Init<'a>,
    pub trials: usize,
    /// The convergence tolerance, relative to the mean squared radius of the leaf being split.
    pub tol: f64,
    pub strategy: Strategy,
}

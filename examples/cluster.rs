//! Finds nine clusters on a 3 × 3 grid: `cargo run --release --example cluster`.

use ndarray::Array2;
use nucleate::{ChooseK, KMeans};
use rand::{RngExt, SeedableRng};

fn main() -> nucleate::Result<()> {
    let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(0);
    let points = Array2::from_shape_fn((9000, 2), |(row, column)| {
        let grid_index = if column == 0 { row % 3 } else { row / 3 % 3 };
        10.0 * grid_index as f32 + rng.random_range(-2.0..2.0)
    });

    let k = ChooseK::new(2..=15).fit(&points)?.best_k;
    let model = KMeans::new(k).seed(1).fit(&points)?;
    println!("{k} clusters, inertia {:.0}", model.inertia);
    for (center, size) in model.centers.outer_iter().zip(&model.cluster_sizes) {
        println!("{size} points around {center:.1}");
    }
    Ok(())
}

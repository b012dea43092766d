//! Groups row indices by label.

use crate::Result;
use crate::data::View;
use crate::runtime::memory;

/// Returns the dataset rows of each cluster in `clusters`, in view order. All `labels` must be below `k`.
pub(crate) fn collect_members(
    data: &View,
    labels: &[u32],
    k: usize,
    clusters: &[usize],
) -> Result<Vec<Vec<u32>>> {
    let mut list_indices = vec![usize::MAX; k];
    clusters.iter().enumerate().for_each(|(list, &cluster)| list_indices[cluster] = list);
    let mut stripe_lists =
        data.exec.map(data.stripes(8192.max(16 * clusters.len())), 3 * data.n_rows, |rows| {
            let mut lists = vec![Vec::with_capacity(rows.len() / k * 3 / 2 + 4); clusters.len()];
            for row in rows {
                if let Some(list) = lists.get_mut(list_indices[labels[row] as usize]) {
                    list.push(data.dataset_row(row));
                }
            }
            Ok(lists)
        })?;
    if stripe_lists.len() == 1 {
        return Ok(stripe_lists.remove(0));
    }
    data.exec.map(0..clusters.len(), data.n_rows, |list| {
        memory::concat(&stripe_lists.iter().map(|lists| lists[list].as_slice()).collect::<Vec<_>>())
    })
}

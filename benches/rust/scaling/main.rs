//! Prints simulated multi-core speedups: `cargo bench --bench scaling --features simulation`.
//!
//! After `--`, names select workloads and jobs, numbers select core counts, `1500ns` sets the cost of a
//! stolen fork, and `idle` prints idle time by fork site. `docs/scaling.md` describes the method.

mod costs;
mod replay;

use ndarray::Array2;
use nucleate::{Effort, Init, Input, KMeans, record_forks};
use rand::{RngExt, SeedableRng};
use replay::{SimulationResult, TaskGraph};
use std::time::{Duration, Instant};

type Rng = rand_xoshiro::Xoshiro256PlusPlus;

const JOBS: [&str; 2] = ["lloyd", "fit"];
const DEFAULT_CORE_COUNTS: [usize; 3] = [2, 16, 64];
/// Number of calls per median. A call of `MAX_REPEATED_CALL_TIME` or longer has low noise and runs once.
const REPEAT_COUNT: usize = 3;
const MAX_REPEATED_CALL_TIME: Duration = Duration::from_secs(3);
const MAX_IDLE_SITES: usize = 12;

/// Approximately Gaussian clusters of unit variance, with centers uniform in `[-spread, spread]`.
struct Workload {
    name: &'static str,
    shape: (usize, usize),
    k: usize,
    components: usize,
    spread: f32,
    /// Autoregressive coefficient between adjacent columns, which correlates them as in images.
    ar_coefficient: f32,
    is_float64: bool,
}

#[rustfmt::skip]
const WORKLOADS: [Workload; 6] = [
    Workload { name: "table", shape: (1_000_000, 32), k: 100, components: 100, spread: 1.7, ar_coefficient: 0.0, is_float64: false },
    Workload { name: "patches", shape: (200_000, 192), k: 2048, components: 500, spread: 2.0, ar_coefficient: 1.0, is_float64: false },
    Workload { name: "embed", shape: (200_000, 768), k: 2000, components: 5000, spread: 1.2, ar_coefficient: 0.6, is_float64: false },
    Workload { name: "pixels", shape: (273_280, 3), k: 64, components: 30, spread: 8.0, ar_coefficient: 1.0, is_float64: false },
    Workload { name: "cities", shape: (234_908, 2), k: 1000, components: 300, spread: 100.0, ar_coefficient: 0.0, is_float64: true },
    Workload { name: "mnist256", shape: (70_000, 784), k: 256, components: 40, spread: 1.0, ar_coefficient: 0.97, is_float64: false },
];

impl Workload {
    fn generate_rows(&self) -> Array2<f32> {
        let rng = &mut Rng::seed_from_u64(0);
        let spread = -self.spread..=self.spread;
        let centers = Array2::from_shape_simple_fn((self.components, self.shape.1), || {
            rng.random_range(spread.clone())
        });
        let mut x = Array2::zeros(self.shape);
        for mut row in x.outer_iter_mut() {
            let center = centers.row(rng.random_range(0..self.components));
            let mut previous = 0.0;
            for (element, center) in row.iter_mut().zip(center) {
                let noise: f32 = (0..3).map(|_| rng.random_range(-1.0..1.0)).sum();
                previous = self.ar_coefficient * previous + center + noise;
                *element = previous;
            }
        }
        x
    }
}

struct Benchmark {
    jobs: Vec<&'static str>,
    cores: Vec<usize>,
    prints_idle_sites: bool,
    two_thread_pool: rayon::ThreadPool,
    clock_overhead: Duration,
    steal_cost: Duration,
}

impl Benchmark {
    fn report_speedups(&self, name: &str, call: impl Fn() + Sync) {
        let record =
            |cores| TaskGraph::new(&record_forks(cores, costs::read_clock, &call), self.clock_overhead);
        let time_on_two_threads = || {
            let start = Instant::now();
            self.two_thread_pool.install(&call);
            start.elapsed()
        };
        let mut serial_time = Vec::new();
        let mut measured_times = Vec::new();
        let mut graphs: Vec<Vec<TaskGraph>> = self.cores.iter().map(|_| Vec::new()).collect();
        // Interleave the measurements, so that drift in machine speed affects all of them equally.
        while serial_time.len() < REPEAT_COUNT
            && serial_time.first().is_none_or(|&time| time < MAX_REPEATED_CALL_TIME)
        {
            serial_time.push(record(1).total_work());
            graphs.iter_mut().zip(&self.cores).for_each(|(graphs, &cores)| graphs.push(record(cores)));
            measured_times.extend(self.cores.contains(&2).then(time_on_two_threads));
        }
        let serial_time = costs::compute_median(serial_time);
        let mut line = format!("| {name} | {serial_time:.1?} |");
        for (graph, &cores) in graphs.into_iter().map(TaskGraph::from_medians).zip(&self.cores) {
            let replay = graph.simulate(cores, self.steal_cost);
            line += &format!(" {:.1}x |", serial_time.div_duration_f64(replay.time));
            if self.prints_idle_sites {
                print_idle_sites(cores, graph.total_work(), replay);
            }
        }
        if !measured_times.is_empty() {
            line +=
                &format!(" {:.1}x |", serial_time.div_duration_f64(costs::compute_median(measured_times)));
        }
        println!("{line}");
    }

    fn run_workload(&self, Workload { name, k, .. }: &Workload, x: &(impl Input + Sync)) {
        for &job in &self.jobs {
            self.report_speedups(&format!("{name}, {job}"), || {
                let default_builder = KMeans::new(*k).seed(0);
                let lloyd = || default_builder.init(Init::First).effort(Effort::Plain).max_iter(20).tol(0.0);
                if job == "lloyd" { lloyd().fit(x) } else { default_builder.fit(x) }.unwrap();
            });
        }
    }
}

fn print_idle_sites(cores: usize, work: Duration, replay: SimulationResult) {
    println!("{cores} cores take {:.2?} for {work:.2?} of work, with idle time:", replay.time);
    let mut sites = Vec::from_iter(replay.idle);
    sites.sort_by_key(|(_, idle)| std::cmp::Reverse(idle.before + idle.within));
    for (site, idle) in sites.iter().take(MAX_IDLE_SITES) {
        let [before, within] =
            [idle.before, idle.within].map(|time| 100.0 * time.div_duration_f64(replay.time));
        let site = site.map_or("end of call".into(), |site| format!("{}:{}", site.file(), site.line()));
        println!("  {before:4.1}% before and {within:4.1}% within {site} ({} calls)", idle.call_count);
    }
}

/// Returns the entries of `all` that appear in `arguments`, or every entry if none does.
fn select_names<'a>(all: &[&'a str], arguments: &[String]) -> Vec<&'a str> {
    let requested =
        Vec::from_iter(all.iter().copied().filter(|name| arguments.iter().any(|argument| argument == name)));
    if requested.is_empty() { all.to_vec() } else { requested }
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let cores: Vec<usize> =
        arguments.iter().filter_map(|argument| argument.parse().ok()).filter(|&n| n > 0).collect();
    let steal_cost_override = arguments.iter().find_map(|argument| argument.strip_suffix("ns")?.parse().ok());
    let two_thread_pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let bench = Benchmark {
        jobs: select_names(&JOBS, &arguments),
        cores: if cores.is_empty() { DEFAULT_CORE_COUNTS.to_vec() } else { cores },
        prints_idle_sites: arguments.iter().any(|argument| argument == "idle"),
        clock_overhead: costs::measure_clock_overhead(),
        steal_cost: steal_cost_override
            .map_or_else(|| costs::measure_steal_cost(&two_thread_pool), Duration::from_nanos),
        two_thread_pool,
    };
    println!(
        "At SIMD level {}, a stolen fork costs {:.1?}.\n",
        nucleate::simd_level().unwrap(),
        bench.steal_cost
    );
    let mut columns = vec!["Job".to_string(), "One core".to_string()];
    columns.extend(bench.cores.iter().map(|cores| format!("{cores}, simulated")));
    columns.extend(bench.cores.contains(&2).then(|| "2, real".to_string()));
    println!("| {} |\n|{}", columns.join(" | "), " --- |".repeat(columns.len()));
    let names = select_names(&WORKLOADS.map(|workload| workload.name), &arguments);
    for workload in WORKLOADS.iter().filter(|workload| names.contains(&workload.name)) {
        match workload.generate_rows() {
            x if workload.is_float64 => bench.run_workload(workload, &x.mapv(f64::from)),
            x => bench.run_workload(workload, &x),
        }
    }
}

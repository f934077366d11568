mod program;

fn main() -> anyhow::Result<()> {
    for mut timing in program::measure(std::env::args().any(|arg| arg == "--quick"))? {
        timing.nanoseconds.sort_by(f64::total_cmp);
        let times = &timing.nanoseconds;
        println!(
            "{:40} {:7.1} {:7.1}",
            timing.case,
            times[0],
            times[times.len() / 2]
        );
    }
    Ok(())
}

#[path = "../dnsxdp-ebpf/build/object.rs"]
mod object;

fn main() {
    object::build("yardsticks", "dnsxdp-yardsticks");
}

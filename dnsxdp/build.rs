#[path = "../dnsxdp-ebpf/build/object.rs"]
mod object;

fn main() {
    object::build("../dnsxdp-ebpf", "dnsxdp-programs");
}

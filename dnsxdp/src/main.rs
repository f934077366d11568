fn main() -> std::process::ExitCode {
    dnsxdp::main()
}

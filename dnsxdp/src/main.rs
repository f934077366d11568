fn main() -> std::process::ExitCode {
    dnsxdp::cli::main()
}

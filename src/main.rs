fn main() -> std::process::ExitCode {
    wallprof::main()
}

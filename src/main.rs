fn main() -> std::process::ExitCode {
    ottla::main()
}

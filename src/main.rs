fn main() -> std::process::ExitCode {
    let arguments: Vec<std::ffi::OsString> = std::env::args_os().skip(1).collect();
    muaz::process::run_step(&arguments)
        .or_else(|| muaz::process::run_as_init(&arguments))
        .unwrap_or_else(muaz::cli::main)
}

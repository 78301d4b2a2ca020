//! Lays a release binary out so that a process touches little of it. `docs/performance.md` says what that gains.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    // The built-ins are embedded as a whole directory, and cargo would not otherwise notice a new file in it.
    println!("cargo::rerun-if-changed=builtin");
    if variable("PROFILE") != "release" || variable("CARGO_CFG_TARGET_OS") != "linux" {
        return;
    }
    println!("cargo::rerun-if-changed=link/hot.ld");
    let hot_code_together = format!("-T{}/link/hot.ld", variable("CARGO_MANIFEST_DIR"));
    // Moving the executable costs each process a millisecond and 2 MB. `docs/security.md` says how to have it moved.
    let fixed_address = (!variable("CARGO_ENCODED_RUSTFLAGS").contains("relocation-model")).then_some("-no-pie");
    // The unwinder is all that is used of libgcc_s, and loading that costs each process a tenth of a millisecond.
    let own_unwinder = "-Wl,--whole-archive,-lgcc_eh,--no-whole-archive";
    for option in [&*hot_code_together, own_unwinder].into_iter().chain(fixed_address) {
        if works(option) {
            println!("cargo::rustc-link-arg-bins={option}");
        }
    }
}

/// Whether a program links with the option, and runs. mold, for one, takes no such script.
fn works(option: &str) -> bool {
    let program = PathBuf::from(variable("OUT_DIR")).join("probe");
    let (source, flags) = (program.with_extension("rs"), variable("CARGO_ENCODED_RUSTFLAGS"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(&source).arg("-o").arg(&program).args(["--target", &variable("TARGET"), &format!("-Clink-arg={option}")]);
    rustc
        .args(flags.split_terminator('\x1f'))
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let succeeds = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    std::fs::write(&source, "fn main() {}").is_ok() && succeeds(&mut rustc) && succeeds(&mut Command::new(&program))
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

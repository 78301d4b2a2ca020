//! The built-ins are embedded as a whole directory, and cargo would not otherwise notice a new file in it.

fn main() {
    println!("cargo::rerun-if-changed=builtin");
}

//! Compiles the `.proto` files in Rust, so that no `protoc` is needed.

const FILES: [&str; 6] = [
    "mr/v1/jobs.proto",
    "mr/v1/masters.proto",
    "mr/v1/nodes.proto",
    "mr/v1/store.proto",
    "mr/v1/stored.proto",
    "mr/v1/tasks.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=mr");
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).include_source_info(true).open_files(FILES)?;
    let descriptors = std::path::Path::new(&std::env::var("OUT_DIR")?).join("descriptors.bin");
    std::fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".mr.v1.FetchChunk.data")
        .emit_rerun_if_changed(false)
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}

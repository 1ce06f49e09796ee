//! Writes the man pages and the shell completions into a folder, laid out as below `/usr/share`.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use tracer::cli::Arguments;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "tracer"),
    (Shell::Zsh, "zsh/vendor-completions", "_tracer"),
    (Shell::Fish, "fish/vendor_completions.d", "tracer.fish"),
];

fn main() -> Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).context("usage: manual FOLDER")?);
    let folder = |name| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(Arguments::command(), folder("man/man1")?)?;
    for (shell, place, file) in COMPLETIONS {
        clap_complete::generate(
            shell,
            &mut Arguments::command(),
            "tracer",
            &mut File::create(folder(place)?.join(file))?,
        );
    }
    Ok(())
}

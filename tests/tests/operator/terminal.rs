//! A command on a pseudo-terminal of 80 by 24, and what a person would see there.

use std::fs;
use std::io::{Read, Write};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result, ensure};
use dnsxdp_tests::{Node, Signal, eventually, tools};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use tempfile::TempDir;

pub const ROWS: u16 = 24;
const COLUMNS: u16 = 80;

pub struct Terminal {
    script: Child,
    emulator: Arc<Mutex<vt100::Parser>>,
    /// Holds the command's `pid` and `code`, and the terminal's modes `before` and `after` it.
    dir: TempDir,
}

impl Terminal {
    pub fn run(node: &Node, line: &str) -> Result<Self> {
        let dir = TempDir::new()?;
        let shell = format!(
            "stty cols {COLUMNS} rows {ROWS}; stty -g >before; \
             sh -c 'echo $$ >pid; exec \"$AGENT\" {line}'; echo $? >code; stty -g >after; \
             echo '[back in the shell]'"
        );
        let mut script = node.netns.command("script")?;
        script.args(["--quiet", "--command", &shell, "/dev/null"]);
        script.env("AGENT", tools::agent()?).current_dir(&dir);
        script.env("DNSXDP_PIN_DIR", node.pin_dir());
        script.env("SHELL", "/bin/sh").env("TERM", "xterm");
        let mut script = script
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;

        let emulator = Arc::new(Mutex::new(vt100::Parser::new(
            ROWS.try_into()?,
            COLUMNS.try_into()?,
            0,
        )));
        let mut output = script.stdout.take().context("no output")?;
        let shared = Arc::clone(&emulator);
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                shared.lock().unwrap().process(&bytes[..length]);
            }
        });
        Ok(Self {
            script,
            emulator,
            dir,
        })
    }

    pub fn press(&mut self, keys: &str) -> Result<()> {
        let input = self.script.stdin.as_mut().context("no input")?;
        Ok(input.write_all(keys.as_bytes())?)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.file("pid")?.parse()?), signal)?)
    }

    /// Waits until the screen has each of `wanted` and none of `unwanted`, and returns its text.
    pub fn shows(&self, wanted: &[&str], unwanted: &[&str]) -> Result<String> {
        eventually("the screen is as expected", || {
            let text = self.emulator.lock().unwrap().screen().contents();
            let has = |part: &&str| text.contains(part);
            ensure!(
                wanted.iter().all(has) && !unwanted.iter().any(has),
                "expected {wanted:?} but not {unwanted:?} in\n{text}"
            );
            Ok(text)
        })
    }

    /// Waits for the command's exit `code`, and checks that it left the terminal as it found it.
    pub fn ends_with(&self, code: u8) -> Result<()> {
        let text = self.shows(&["[back in the shell]"], &[])?;
        ensure!(self.file("code")? == code.to_string(), "{text}");
        ensure!(self.file("before")? == self.file("after")?, "modes differ");
        let emulator = self.emulator.lock().unwrap();
        ensure!(!emulator.screen().alternate_screen(), "its screen stays");
        ensure!(!emulator.screen().hide_cursor(), "the cursor stays hidden");
        Ok(())
    }

    fn file(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.dir.path().join(name))?
            .trim()
            .to_owned())
    }
}

impl Drop for Terminal {
    /// The command gets SIGHUP when its terminal closes.
    fn drop(&mut self) {
        let _ = self.script.kill();
        let _ = self.script.wait();
    }
}

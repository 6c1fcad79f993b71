//! Taking what a container prints to its log.

use std::convert::Infallible;
use std::io::{self, PipeWriter};
use std::path::PathBuf;

use mr_core::container_env::ContainerEnv;
use mr_os::capped_log::CappedLog;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

const READ_BYTES: usize = 16 << 10;
/// The most that a pipe holds, unless the system's limit was raised.
const MAX_PIPE_BYTES: usize = 1 << 20;

pub struct Output {
    pipe: pipe::Receiver,
    log: CappedLog,
}

impl Output {
    /// With the end of the pipe that the container writes to.
    pub fn new(log: PathBuf) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        Ok((Self { pipe: pipe::Receiver::from_owned_fd(reader.into())?, log: CappedLog::new(log) }, writer))
    }

    pub async fn follow(&mut self) -> Infallible {
        let mut buffer = Vec::with_capacity(READ_BYTES);
        while let Ok(1..) = self.pipe.read_buf(&mut buffer).await {
            self.append(&buffer);
            buffer.clear();
        }
        std::future::pending().await
    }

    /// Takes what is in the pipe, without waiting for a writer that could not be killed, and gives the last lines.
    pub fn finish(mut self) -> String {
        let mut buffer = [0; READ_BYTES];
        for _ in 0..MAX_PIPE_BYTES / READ_BYTES {
            let Ok(len @ 1..) = rustix::io::read(&self.pipe, &mut buffer) else { break };
            self.append(&buffer[..len]);
        }
        self.log.last_lines()
    }

    /// An exit report quotes only what the container's latest attempt wrote.
    fn append(&mut self, bytes: &[u8]) {
        for (number, piece) in bytes.split(|byte| *byte == ContainerEnv::NEXT_ATTEMPT).enumerate() {
            if number > 0 {
                self.log.forget_last_lines();
            }
            self.log.push(piece);
        }
    }
}

//! Properties that keep a job from doing finished work twice.

use crate::properties::kinds::*;

properties! {
    /// Run one map for each line of the input that is not blank. `--each-line` sets it.
    EACH_LINE: Flag = "mr.input.each-line", "false";
    /// Run one map for each input file, and give its output that file's name. `--name-by-input` sets it.
    NAME_BY_INPUT: Flag = "mr.output.name-by-input", "false";
    /// Go on when a map has failed, and publish what has succeeded. `--keep-going` sets it. Unset, it is true for a job with no reducers that resumes.
    KEEP_GOING: Optional<Flag> = "mr.job.keep-going", "";
    /// Bring the output up to date. `--resume` and `--resume-anyway` set it.
    RESUME: Resume = "mr.output.resume", "false";
    /// Set at submission: digests of the job's commands, files and settings.
    CODE: Text = "mr.job.code", "";
    /// Kill the job once this long has passed since its submission. `--deadline` sets it.
    DEADLINE: Optional<Span> = "mr.job.deadline", "";
}

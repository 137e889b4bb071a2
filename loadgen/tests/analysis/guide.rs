//! The output that `docs/load-testing.md` shows is what the commands print.

use crate::{command, data};

#[test]
fn the_guide_shows_real_output() {
    let guide = std::fs::read_to_string(data("../../docs/load-testing.md")).unwrap();
    let sessions: Vec<_> = guide.split("```console\n$ leveret ").skip(1).collect();
    assert!(sessions.len() >= 7);
    for session in sessions {
        let mut shown = session.lines().take_while(|&line| line != "```");
        let args: Vec<_> = shown.next().unwrap().split(' ').collect();
        let output = command(&args).current_dir(data("definitions/shop")).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        let mut rest = printed.lines();
        for line in shown.filter(|&line| line != "…") {
            assert!(rest.any(|printed| printed == line), "{args:?} does not print\n{line}\nin:\n{printed}");
        }
    }
}

//! What every analysis command owes its terminal.

use std::process::Stdio;

use serde_json::json;

use crate::{File, command, leveret, shop, shop_messages, sketch};

#[test]
fn names_stay_text_and_accounts_are_never_echoed() {
    let name = "<b>\u{1b}[2J\u{9b}31m\u{202e}\u{7}";
    let exchange = json!({"name": name, "type": "topic", "arguments": {"alternate-exchange": format!("{name}?")}});
    let topology = sketch().exchange_with(exchange).bind(name, name, format!("{name}*"));
    let mut definitions = topology.bind("amq.headers", name, json!({name: name, "x-a": 1})).json();
    definitions["users"] =
        json!([{"name": "private-user", "password": "private-word", "password_hash": "private-hash"}]);
    let (definitions, empty) = (File::of(definitions), sketch().file());
    let messages = File::of_lines(&[
        json!({"exchange": name, "routing_key": name}),
        json!({"exchange": name, "routing_key": format!("{name}*")}),
        json!({"exchange": format!("{name}!"), "routing_key": name}),
        json!({"exchange": "amq.headers", "routing_key": "", "headers": {name: [name]}}),
        json!({"exchange": "", "routing_key": name, "vhost": name}),
    ]);
    let result = |source| File::of(json!({"format_version": 1, "source": source, "messages_per_second": 1}));

    for args in [
        &["route", &definitions, "--messages", &messages][..],
        &["route", &definitions, "--messages", &messages, "--explain", "--reject", name],
        &["check", &definitions, "--messages", &messages],
        &["diff", &definitions, &empty],
        &["compare", &result(name), &result("plain")],
    ] {
        for format in [&[][..], &["--json"]] {
            let ran = leveret(&[args, format].concat());
            let printed = ran.stdout + &ran.stderr;
            assert!(ran.status < 2 && printed.contains("<b>") && !printed.contains("private"), "{printed}");
            assert!(!printed.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{7}']), "{args:?}: {printed:?}");
        }
    }
}

#[test]
fn a_closed_pipe_leaves_the_exit_status_as_it_was() {
    for (args, status) in [(&["route", &shop(), "--messages", &shop_messages()][..], 0), (&["check", &shop()], 1)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = command(args).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(status), &b""[..]));
    }
}

#[test]
fn colour_can_be_forced_and_no_color_wins() {
    let coloured = |no_color| {
        let output = command(&["check", &shop()]).env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color).output();
        output.unwrap().stdout.contains(&0x1b)
    };
    assert_eq!((coloured(""), coloured("1")), (true, false));
}

#[test]
fn settings_that_only_the_engine_ignores_get_no_warning() {
    let file = sketch().queue("jobs", json!({"x-expires": 5})).file();
    for args in
        [&["route", &file, "-e", "", "-k", "jobs"][..], &["diff", &file, &file], &["graph", &file, "--format", "dot"]]
    {
        let ran = leveret(args);
        assert_eq!((ran.status, &*ran.stderr), (0, ""), "{args:?}");
    }
}

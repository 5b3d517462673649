//! Arrays, lists and conversations.

use super::*;

fn chat(messages: &str) -> String {
    format!("{{\"id\": 1, \"messages\": [{{\"role\": \"user\", \"content\": \"hi\"}}]}}\n{{\"messages\": {messages}}}")
}

#[test]
fn the_rows_of_an_array_go_by_their_lines_or_on_one_line_by_their_numbers() {
    let spread = "[\n {\n  \"text\": \"hi\",\n  \"label\": 1\n },\n {\"text\": \"ho\", \"label\": 2}\n]\n";
    let packed = spread.replace('\n', "");
    assert_eq!(lines_of(&parse("a.json", spread, "").unwrap()), [2, 6]);
    assert_eq!(lines_of(&parse("a.json", &packed, "").unwrap()), [1, 2]);
    let faults = [
        (spread.replace("\"ho\"", "[]"), "a.json, line 6: `text` holds a list or an object"),
        (packed.replace("\"ho\"", "[]"), "a.json: row 2: `text` holds a list or an object"),
        (spread.replace("},", "}"), "line 6: expected `,` or `]` at character 2"),
        (spread.replace(']', ""), "EOF while parsing a list"),
        (spread.repeat(2), "line 8: trailing characters"),
        ("[\n\"hi\"\n]".into(), "line 2: each row of the array must be an object"),
        ("[]".into(), "the file has no rows"),
    ];
    for (file, message) in faults {
        assert_refused("a.json", file, "", message);
    }
}

#[test]
fn the_limits_are_on_each_row_of_an_array() {
    let row = format!("{{\"text\": \"hi\", \"target\": 1, \"notes\": \"{}\"}}", "a".repeat(6 << 20));
    let file = format!("[{row},{row},{row}]");
    assert_eq!(scan_for(Purpose::Targets, "json", file.as_bytes()).unwrap().examples.len(), 3);
    let endless = b"[{\"text\": \"".chain(repeat(b'a'));
    assert_eq!(scan_for(Purpose::Targets, "json", endless).err().unwrap().cause, "the row is longer than 16 MiB");
    let wide = format!("[{{{}\"a\":1}}]", "\"a\":1,".repeat(MAX_COLUMNS));
    assert_refused("a.json", wide, "", "row 1: the row has more than 65536 columns");
}

#[test]
fn a_large_array_in_a_row_takes_memory_in_step_with_its_text() {
    let (zeros, objects) = ("0,".repeat(1 << 19), "{},".repeat(1 << 18));
    let rows = [
        format!(r#"{{"unused": [{zeros}0], "text": "hi", "target": 1}}"#),
        format!(r#"{{"messages": [{objects}0], "label": [{objects}0], "text": "hi", "target": 1}}"#),
        format!(r#"{{"features": [{zeros}0], "text": "hi", "target": 1}}"#),
        format!(r#"{{"text": "hi", "target": [{zeros}0]}}"#),
    ];
    for row in rows {
        for file in [format!("[{row}]"), row] {
            let (findings, usage) = measure(|| scan_for(Purpose::Targets, "json", file.as_bytes()).unwrap());
            assert_eq!(findings.examples[0].text, "hi");
            assert!(usage.peak_bytes < 7 * file.len() as isize, "{usage:?} for {}", &file[..20]);
        }
    }
}

#[test]
fn a_list_of_scalars_is_a_target() {
    let row = |target: &str| format!(r#"{{"text": "hi", "target": {target}}}"#);
    let targets = [
        (r#"[ "a" , "b \"é\"" ]"#, r#"["a","b \"é\""]"#),
        ("[0, 1.0, -2.5, 0.1, true, 18446744073709551615]", "[0,1.0,-2.5,0.1,true,18446744073709551615]"),
        ("[ ]", "[]"),
    ];
    for (target, text) in targets {
        assert_eq!(parse("a.jsonl", row(target), "").unwrap(), [Example::new("hi", text)]);
    }
    for target in ["[[1], 2]", "[1, null, 2]", r#"{"a": 1}"#] {
        assert_refused("a.jsonl", row(target), "", "line 1: `target` must hold a text, a number or a list of those");
    }
}

#[test]
fn messages_are_a_conversation_unless_there_is_a_text() {
    let file = chat(
        r#"[{"content": [{"type": "text", "text": "cafe\u0301", "image": null}, " au lait"], "role": "user"},
            {"role": "assistant", "content": "", "tool_calls": [], "name": null}], "prompt": "hi", "tools": null"#,
    );
    let file = file.replace(",\n ", ", ");
    let expected = [
        Example::conversation(vec![Message::new("user", "hi")]),
        Example::conversation(vec![Message::new("user", "café au lait"), Message::new("assistant", "")]),
    ];
    for reader in [read, read_unlabelled, read_texts] {
        let examples = with_file("a.jsonl", &file, |path| reader(path.to_owned(), &Columns::default())).unwrap();
        assert_eq!(examples, expected);
        assert_eq!(lines_of(&examples), [1, 2]);
    }
    assert_eq!(parse("a.jsonl", chat("[]"), "").unwrap().len(), 1);
    assert_eq!(texts("a.jsonl", chat("null")).len(), 2);
    let with_text = r#"{"messages": [{"tool_calls": [1]}], "text": "hi", "target": "ho"}"#;
    assert_eq!(parse("a.jsonl", with_text, "").unwrap(), [Example::new("hi", "ho")]);
}

#[test]
fn what_a_conversation_would_lose_is_refused() {
    let faults = [
        (r#"[{"role": "assistant", "content": null, "tool_calls": [{"id": 1}]}]"#, "`tool_calls` would be lost"),
        (r#"[{"role": "assistant", "content": "hi", "weight": 0}]"#, "`weight` would be lost"),
        (r#"[{"role": "user", "content": [{"type": "image"}]}]"#, "`image` would be lost"),
        (r#"[{"role": "user", "content": "hi", "content": "ho"}]"#, "`content` would be lost"),
        (r#"[{"role": "user", "content": "hi"}], "tools": [{"name": "add"}]"#, "`tools` would be lost"),
        (r#"[{"role": "user", "content": "hi"}, {"role": "user"}]"#, "message 2 has no `content`"),
        (r#"[{"content": "hi"}]"#, "message 1 has no `role`"),
        (r#""hi""#, "invalid type: a text, expected `messages` to be a list"),
    ];
    for (messages, cause) in faults {
        assert_refused("a.jsonl", chat(messages), "", &format!("line 2: {cause}"));
    }
    assert_refused("a.jsonl", chat("[]"), "target=id", "line 1: a conversation has no target");
}

use super::*;

fn columns(text: &str, target: &str) -> Columns {
    Columns { text: Some(text.parse().unwrap()), target: Some(target.parse().unwrap()) }
}

fn parse(name: &str, bytes: impl AsRef<[u8]>, columns: &Columns) -> Result<Vec<Example>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    read(folder.path().join(name), columns)
}

fn expected() -> Vec<Example> {
    vec![Example::new("Où, donc?", "lost card"), Example::new("Say \"hi\"", "greeting")]
}

#[test]
fn one_table_reads_the_same_however_it_was_saved() {
    let clean = "text,target\n\"Où, donc?\",lost card\n\"Say \"\"hi\"\"\",greeting\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: Vec<(&str, Vec<u8>)> = vec![
        ("a.csv", clean.into()),
        ("a.csv", utf16),
        ("a.CSV", format!("\u{feff}{}", clean.replace('\n', "\r\n")).into()),
        ("a.csv", clean.replace('\n', "\r").into()),
        ("a.csv", clean.replace("text,target", " Text , TARGET").into()),
        ("a.csv", format!("Questions of May\n\n{clean},\n\n").into()),
        ("a.csv", clean.replace("text,target\n", "").into()),
        ("a.csv", "id;target;text\n1;lost card ;Où, donc?\n2;greeting;Say \"hi\"".into()),
        ("a.tsv", "Où, donc?\tlost card\tN;SG\nSay \"hi\"\tgreeting\tV;PL\n".into()),
        ("a", clean.into()),
        (
            "a.jsonl",
            r#"{"text": "Où, donc?", "target": "lost card"}

               {"Target": "greeting", "text": "Say \"hi\""}"#
                .into(),
        ),
    ];
    for (name, bytes) in files {
        assert_eq!(
            parse(name, &bytes, &Columns::default()).unwrap(),
            expected(),
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[test]
fn columns_are_chosen_by_name_or_number() {
    let file = "label,question\nlost card,\"Où, donc?\"\ngreeting,Say \"hi\"\n";
    for columns in [columns("Question", "label"), columns("2", "1"), columns("question", "1")] {
        assert_eq!(parse("a.csv", file, &columns).unwrap(), expected());
    }
    assert_eq!(parse("a.csv", file.replace("label,question\n", ""), &columns("2", "1")).unwrap(), expected());
}

#[test]
fn quotes_in_a_plain_tsv_file_are_text() {
    let examples = parse("a.tsv", "\"Go\" he said\ta\n\"open\tb\nshut\"\tc\n", &Columns::default()).unwrap();
    assert_eq!(
        examples.iter().map(|example| &example.text).collect::<Vec<_>>(),
        ["\"Go\" he said", "\"open", "shut\""]
    );
}

#[test]
fn errors_name_the_file_the_line_and_the_cause() {
    let cases: [(&str, &[u8], &str); 11] = [
        ("a.csv", b"question,label\nhi,a\n", "a.csv, line 1: there is no column `text`, only `question`, `label`"),
        ("a.tsv", b"sentence\tlabel\nhi\ta\n", "a.tsv, line 1: there is no column `text`"),
        ("a.csv", b"text,text,target\na,b,c\n", "line 1: columns 1, 2 are all named `text`"),
        ("a.csv", b"text,target\n\"a\nb\",c\n\nwell, hi,a\n", "line 5: the row has 3 field(s), and line 1 has 2"),
        ("a.csv", b"text,target\r\nhi,a\r\nhi\r\n", "line 3: the row has 1 field(s)"),
        ("a.csv", b"text,target\nhi,a\n\"hi,a\nho,b\n", "line 3: a quote is opened and never closed"),
        ("a.csv", b"text,target\n\"hi,a\n\"ho, ho\",b\n", "line 2: a field opens with a quote and does not end"),
        ("a.csv", b"text,target\ncaf\xe9,a\n", "line 2: byte 0xe9 is not UTF-8"),
        ("a.csv", b"text,target\n", "a.csv: the file has no rows"),
        ("a.jsonl", b"{\"text\": \"a\", \"target\": 1}\n{\"text\": \"b\"}", "line 2: there is no column `target`"),
        ("a.jsonl", b"\n{\"text\": \"a\", ", "a.jsonl, line 2: EOF while parsing"),
    ];
    for (name, bytes, message) in cases {
        let error = parse(name, bytes, &Columns::default()).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn the_embedded_sample_is_whole() {
    let (train, test) = banking_sample();
    assert_eq!((train.len(), test.len()), (600, 200));
}

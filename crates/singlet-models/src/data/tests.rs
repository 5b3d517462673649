use std::io::{Read, repeat};

use proptest::prelude::*;

use super::*;
use crate::testing::{damaged, measure, seeded};

const CLEAN: &str = "text,target\n\"Où, donc?\",lost card\n\"Say \"\"hé\"\"\",café\n";

/// Columns as `text=2 target=label`.
fn columns(choices: &str) -> Columns {
    let choice =
        |role| choices.split(' ').find_map(|choice| choice.strip_prefix(role)?.strip_prefix('=')?.parse().ok());
    let [text, target, pair, features] = ["text", "target", "pair", "features"].map(choice);
    Columns { text, target, pair, features, keep_empty_targets: false }
}

fn with_file<T>(name: &str, bytes: impl AsRef<[u8]>, read: impl FnOnce(&Path) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    read(&folder.path().join(name))
}

fn parse(name: &str, bytes: impl AsRef<[u8]>, choices: &str) -> Result<Vec<Example>> {
    with_file(name, bytes, |path| read(path, &columns(choices)))
}

fn texts(name: &str, bytes: impl AsRef<[u8]>) -> Vec<String> {
    let examples = with_file(name, bytes, |path| read_unlabelled(path, &Columns::default()).unwrap());
    examples.into_iter().map(|example| example.text).collect()
}

fn scan_csv(stream: impl Read) -> Result<Findings, Fault> {
    scan(stream, "csv", true, &Columns::default(), true)
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn windows_1252(text: &str) -> Vec<u8> {
    encoding_rs::WINDOWS_1252.encode(text).0.into()
}

fn expected() -> Vec<Example> {
    vec![Example::new("Où, donc?", "lost card"), Example::new("Say \"hé\"", "café")]
}

fn forms() -> Vec<(&'static str, Vec<u8>)> {
    let json = "{\"text\": \"Où, donc?\", \"target\": \"lost card\", \"features\": [1]}\n\n\
                {\"Target\": \"cafe\\u0301\", \"text\": \"Say \\\"hé\\\"\"}";
    vec![
        ("a.csv", CLEAN.into()),
        ("a.csv", utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes)),
        ("a.csv", utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes)),
        ("a.csv", utf16(CLEAN, u16::to_le_bytes)),
        ("a.csv", windows_1252(CLEAN)),
        ("a.CSV", format!("\u{feff}{}\u{1a}", CLEAN.replace('\n', "\r\n")).into()),
        ("a.csv", CLEAN.replace('\n', "\r").into()),
        ("a.csv", CLEAN.replace('\n', "\r\r\n").into()),
        ("a.csv", CLEAN.replace('é', "e\u{301}").replace('ù', "u\u{300}").into()),
        ("a.csv", CLEAN.replace("text,target", " Text\u{a0}, \"TARGET\" ").into()),
        ("a.csv", format!("Questions of May\nBy,Ann\n\n{CLEAN},\n\n").into()),
        ("a.csv", CLEAN.replace("card\n", "card\n\u{feff}text,target\n").into()),
        ("a.csv", CLEAN.replace("text,target\n", "").into()),
        ("a.csv", "sep=;\nid;target;text;notes\n1;lost card ;Où, donc?\n2;café;Say \"hé\";;;".into()),
        ("a.csv", "Où, donc?\tlost card\nSay \"hé\"\tcafé\n".into()),
        ("a.tsv", "text\ttarget\nOù, donc?\tlost card\n\"Say \"\"hé\"\"\"\tcafé\n".into()),
        ("a", CLEAN.into()),
        ("a.jsonl", json.into()),
        ("a.txt", utf16(&format!("\u{feff}{json}"), u16::to_le_bytes)),
    ]
}

#[test]
fn one_table_reads_the_same_however_it_was_saved() {
    assert_eq!(expected()[1].target.as_ref().unwrap().chars().count(), 4);
    for (name, bytes) in forms() {
        let shown = String::from_utf8_lossy(&bytes);
        assert_eq!(parse(name, &bytes, "").expect(&shown), expected(), "{shown}");
    }
}

#[test]
fn columns_are_chosen_by_name_or_number() {
    let file = CLEAN.replace("text,target", "Énoncé,label");
    for choices in ["text=e\u{301}noncé target=Label", "text=1 target=2", "text=énoncé target=2"] {
        assert_eq!(parse("a.csv", &file, choices).unwrap(), expected());
        assert_eq!(parse("a.csv", format!("Questions of May,\n{file}"), choices).unwrap(), expected());
    }
    let pairs = parse("a.csv", "b,text,target\nyou,me,no\n", "pair=b").unwrap();
    assert_eq!(pairs, [Example::new("me", "no").with_pair("you")]);
}

#[test]
fn a_third_column_holds_features_unless_it_was_chosen_for_something_else() {
    let file = "go\u{308}z\tgözü\tN;ACC\n";
    assert_eq!(parse("a.tsv", file, "").unwrap(), [Example::new("göz", "gözü").with_features("N;ACC")]);
    assert_eq!(parse("a.tsv", file, "target=3").unwrap(), [Example::new("göz", "N;ACC")]);
    let unlabelled = with_file("a.tsv", "göz\t\tN;ACC\n", |path| read_unlabelled(path, &Columns::default()));
    assert_eq!(unlabelled.unwrap(), [Example::unlabelled("göz").with_features("N;ACC")]);
}

#[test]
fn every_row_to_predict_is_kept() {
    assert_eq!(texts("a.tsv", "go\twent\ntext\ttexted\n"), ["go", "text"]);
    assert_eq!(texts("a.csv", "Title\ntext,target\n,a\nhi,\n"), ["", "hi"]);
    assert_eq!(texts("a.txt", "one\r\rtwo, \"\r\n\nthree"), ["one", "", "two, \"", "", "three"]);
}

#[test]
fn quotes_in_a_plain_tsv_file_are_text() {
    assert_eq!(texts("a.tsv", "\"Go\" he said\ta\n\"open\tb\nshut\"\tc\n"), ["\"Go\" he said", "\"open", "shut\""]);
    let plain: String = (0..2 * OPENING_LINES).map(|row| format!("go {row}\ta\n")).collect();
    let late = format!("\"Go\"\ta\n{plain}\"Go\" he said\ta\n");
    assert_eq!(texts("a.tsv", late)[0], "\"Go\"");
}

#[test]
fn what_is_left_out_or_changed_is_reported_with_its_lines() {
    let file = windows_1252("Title\ntext,target,notes\ncafé,a,\n,a,\nhi, ,\ntext,target,notes\nhi,a \n");
    let warnings = [
        "it is not UTF-8, and was read as Windows-1252; if `café` on line 3 is wrong, save it as UTF-8",
        "left out 1 row(s) above the header: line 1",
        "left out 1 repeat(s) of the header: line 6",
        "1 row(s) have fewer fields than the first: line 7",
        "left out 2 row(s) with an empty text or target: line 4, 5",
        "1 target(s) have spaces around them, and count as the same label without: line 7",
    ];
    assert_eq!(scan_csv(&file[..]).unwrap().warnings(), warnings);
    assert_eq!(scan_csv(CLEAN.as_bytes()).unwrap().warnings(), [""; 0]);
}

#[test]
fn errors_name_the_file_the_line_and_the_cause() {
    let half_a_character =
        [utf16("\u{feff}text,target\nhi,a\nho", u16::to_le_bytes), vec![0x00, 0xd8, b',', 0]].concat();
    let cases: [(&str, &[u8], &str); 21] = [
        ("a.csv", b"question,label\nhi,a\n", "a.csv, line 1: there is no column `text`, only `question`, `label`"),
        ("a.csv", b"Title\nquestion,label\nhi,a\n", "a.csv, line 2: there is no column `text`, only `question`"),
        ("a.tsv", b"sentence\tlabel\nhi\ta\n", "a.tsv, line 1: there is no column `text`"),
        ("a.csv", b"text,text,target\na,b,c\n", "line 1: columns 1, 2 are all named `text`"),
        ("a.csv", b"text,target\n\"a\nb\",c\n\nwell, hi,a\n", "line 5: the row has 3 field(s), and line 1 has 2"),
        ("a.csv", b"text,target,\nwell, hi,a,\n", "line 2: the row has 4 field(s)"),
        ("a.csv", b"text,target\r\nhi,a\r\nhi\r\n", "line 3: the row has 1 field(s)"),
        ("a.csv", b"text,target\nhi,a\n\"hi,a\nho,b\n", "line 3: a quote is opened and never closed"),
        ("a.csv", b"text,target\n\"hi,a\n\"ho, ho\",b\n", "line 2: a field opens with a quote and does not end"),
        ("a.csv", b"text,target\ncaf\xc3\xa9,a\ncaf\xe9,a\n", "line 3: byte 0xe9 is not UTF-8, though line 2 is"),
        ("a.csv", b"text,target\ncaf\xe9,a\ncaf\xc3\xa9,a\n", "line 3: this line is UTF-8, and line 2 is not"),
        (
            "a.csv",
            b"\xef\xbb\xbftext,target\ncaf\xe9,a\n",
            "line 2: byte 0xe9 is not UTF-8, which the file's byte-order",
        ),
        (
            "a.csv",
            b"text,target\n\xcf\xf0\xe8\xe2\xe5\xf2,a\n",
            "line 2: byte 0xcf is not UTF-8, and the line does not read",
        ),
        ("a.csv", &half_a_character, "line 3: the file starts as UTF-16 and does not go on so"),
        ("a.csv", b"text,target\nhi,a\n\0\0\0", "line 3: a zero byte is not text"),
        ("a.csv", b"PK\x03\x04", "a.csv: this is a workbook"),
        ("a.csv", b"text,target\n", "a.csv: the file has no rows"),
        ("a.csv", b"text,target\nhi,\n", "a.csv: every row has an empty text or target"),
        ("a.jsonl", b"{\"text\": \"a\", \"target\": 1}\n{\"text\": \"b\"}", "line 2: there is no column `target`"),
        ("a.jsonl", b"{\"text\": \"a\", \"text\": \"b\", \"target\": 1}", "line 1: columns 1, 2 are all named `text`"),
        ("a.jsonl", b"\n{\"text\": \"a\", ", "a.jsonl, line 2: EOF while parsing"),
    ];
    for (name, bytes, message) in cases {
        let error = parse(name, bytes, "").expect_err(message).to_string();
        assert!(error.contains(message), "{error}");
    }
    let error = parse("a.tsv", "a\thi there\n", "text=2").unwrap_err().to_string();
    assert!(error.contains("line 1: column 2 is the text, so the target has none"), "{error}");
}

#[test]
fn a_row_without_end_is_refused_at_the_limit() {
    let long_lines = format!("{}\n", "a".repeat(1 << 16)).repeat(300);
    let streams: [(Box<dyn Read>, &str); 3] = [
        (Box::new(b"text,target\n".chain(repeat(b'a'))), "the line is longer than 16 MiB"),
        (Box::new(b"text,target\n\"".chain(long_lines.as_bytes())), "a quote is still open after 16 MiB"),
        (Box::new(b"text,target\n".chain(repeat(b',').take(1 << 20))), "the row has more than 65536 columns"),
    ];
    for (stream, cause) in streams {
        let (fault, usage) = measure(|| scan_csv(stream).err().unwrap());
        assert!(fault.line == Some(2) && fault.cause.starts_with(cause), "{fault:?}");
        assert!(usage.peak_bytes < 3 * MAX_ROW_BYTES as isize, "{usage:?}");
    }
}

#[test]
fn work_and_memory_grow_with_the_columns_that_are_read() {
    let (text, notes) = ("word ".repeat(40), "unread ".repeat(150));
    let files = [
        ("a.csv", "text,notes,target\n", format!("\"{text}\",{notes},label\n")),
        ("a.jsonl", "", format!("{{\"text\": \"{text}\", \"notes\": \"{notes}\", \"target\": \"label\"}}\n")),
    ];
    for (name, header, row) in files {
        let usage = |rows: usize| {
            let measured = |path: &Path| measure(|| read(path, &Columns::default()).unwrap());
            let (examples, usage) = with_file(name, header.to_owned() + &row.repeat(rows), measured);
            assert_eq!(examples.len(), rows);
            usage
        };
        let (few, many) = (usage(1600), usage(16_000));
        let needed = (16_000 * (size_of::<Example>() + text.len() + "label".len())) as isize;
        assert!(many.allocations <= 10 * few.allocations + 100, "{few:?}, {many:?}");
        assert!(many.held_bytes <= needed + 1024 && many.peak_bytes <= needed + (1 << 20), "{many:?} for {needed}");
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn damaged_bytes_give_examples_or_an_error(
        (name, bytes) in prop::sample::select(forms()).prop_flat_map(|(name, bytes)| (Just(name), damaged(bytes))),
        choices in prop::sample::select(&["", "text=2 target=1", "pair=3", "text=target features=text"][..]),
    ) {
        let read_all = |path: &Path| {
            [read(path, &columns(choices)), read_unlabelled(path, &columns(choices)), read_lines(&bytes[..], name)]
        };
        let (results, usage) = with_file(name, &bytes, |path| measure(|| read_all(path)));
        prop_assert!(usage.peak_bytes < 1 << 18);
        for error in results.into_iter().filter_map(Result::err) {
            prop_assert!(error.is_bad_input() && error.to_string().contains(name), "{error}");
        }
    }

    #[test]
    fn what_another_program_writes_comes_back(
        rows in prop::collection::vec(("[a ,;\"\né]{0,6}b[a ,;\"\né]{0,6}", "x[,;\"y]{0,3}"), 1..5),
        delimiter in prop::sample::select(&b",;\t|"[..]),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(["text", "target"]).unwrap();
        rows.iter().for_each(|(text, target)| writer.write_record([text, target]).unwrap());
        let examples: Vec<Example> = rows.iter().map(|(text, target)| Example::new(text, target)).collect();
        prop_assert_eq!(scan_csv(&writer.into_inner().unwrap()[..]).unwrap().examples, examples);
    }
}

#[test]
fn the_embedded_sample_is_whole() {
    let (train, test) = banking_sample();
    assert_eq!((train.len(), test.len()), (600, 200));
}

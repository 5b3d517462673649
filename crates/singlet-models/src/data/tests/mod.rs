mod json;
mod parquet;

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
    scan_for(Purpose::Targets, "csv", stream)
}

fn scan_for(purpose: Purpose, extension: &str, stream: impl Read) -> Result<Findings, Fault> {
    scan(stream, extension, true, Request { columns: &Columns::default(), purpose })
}

#[track_caller]
fn assert_refused(name: &str, bytes: impl AsRef<[u8]>, choices: &str, message: &str) {
    let error = parse(name, bytes, choices).expect_err(message).to_string();
    assert!(error.contains(message), "{error}");
}

fn lines_of(examples: &[Example]) -> Vec<usize> {
    examples.iter().filter_map(Example::line).collect()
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
    let array = format!("[{}]", json.replace("\n\n", ",\n"));
    vec![
        ("a.csv", CLEAN.into()),
        ("a.csv", format!("Questions of May\nBy,Ann\n{}", CLEAN.replace("target", "Label")).into()),
        ("a.csv", format!("Questions of May\n{}", CLEAN.replace("text,target", "prompt,completion")).into()),
        ("a.json", array.clone().into()),
        ("a.json", format!("\u{feff} {}\r\n", array.replace('\n', "")).into()),
        ("a.json", windows_1252(&array)),
        ("a", utf16(&array, u16::to_le_bytes)),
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
fn an_empty_text_to_predict_gets_its_row_and_a_blank_line_a_warning() {
    assert_eq!(texts("a.csv", "text\n\"\"\nhi\n\"\"\nho\n\"\"\n"), ["", "hi", "", "ho", ""]);
    assert_eq!(texts("a.csv", "id,text\n1,hi\n\"\"\n2,ho\n"), ["hi", "", "ho"]);
    assert_eq!(texts("a.tsv", "\"\"\nhi there!\n"), ["", "hi there!"]);
    let files = [
        ("csv", "\ntext,id\nhi,1\n\n,\nho,2\n,\n\n"),
        ("jsonl", "\n\n{\"text\": \"hi\"}\n\n \n{\"text\": \"ho\"}\n\n"),
    ];
    for (extension, file) in files {
        let findings = scan_for(Purpose::Prediction, extension, file.as_bytes()).unwrap();
        assert_eq!(lines_of(&findings.examples), [3, 6]);
        assert_eq!(findings.warnings(), ["left out 2 wholly empty row(s), which get no answer: line 4, 5"]);
    }
    assert_eq!(parse("a.csv", CLEAN.replace("card\n", "card\n\"\"\n"), "").unwrap(), expected());
}

#[test]
fn other_names_stand_in_only_for_absent_ones() {
    let cases = [
        ("label,target,text,prompt,completion", "", "c", "b"),
        ("label,id,text,prompt,completion", "", "c", "a"),
        ("label,id,notes,prompt,completion", "", "d", "e"),
        ("label,id,notes,prompt,completion", "text=prompt", "d", "e"),
        ("label,id,notes,prompt,completion", "text=notes", "c", "a"),
        ("label,id,notes,prompt,response", "target=response", "d", "e"),
    ];
    for (header, choices, text, target) in cases {
        assert_eq!(parse("a.csv", format!("{header}\na,b,c,d,e\n"), choices).unwrap(), [Example::new(text, target)]);
    }
    assert_refused("a.csv", "prompt,response\nhi,ho\n", "", "there is no column `text`");
    assert_eq!(texts("a.csv", "id,prompt\n1,hi\n"), ["hi"]);
    assert_eq!(texts("a.tsv", "go\nprompt\nstop\n"), ["go", "prompt", "stop"]);
    assert_eq!(scan_csv(&b"text,label\nhi,a\nho,b\n"[..]).unwrap().guesses, ["reading `label` as the target"]);
}

#[test]
fn a_causal_model_gets_targets_only_if_they_are_chosen_or_are_completions() {
    let read = |name, file: &str, choices| with_file(name, file, |path| read_texts(path, &columns(choices)));
    let (whole, with_target) = ([Example::unlabelled("hi")], [Example::new("hi", "ho")]);
    assert_eq!(read("a.csv", "text,target\nhi,ho\n ,ho\n", "").unwrap(), whole);
    assert_eq!(read("a.csv", "text,target\nhi,ho\n", "target=target").unwrap(), with_target);
    assert_eq!(read("a.csv", "prompt,completion\nhi,ho\nhe,\n", "").unwrap(), with_target);
    assert_eq!(read("a.jsonl", r#"{"completion": "ho", "prompt": "hi"}"#, "").unwrap(), with_target);
    assert_eq!(read("a.csv", "prompt,completion\nhi,ho\n", "text=prompt").unwrap(), whole);
    assert_eq!(read("a.txt", "\nhi\n \n", "").unwrap(), whole);
    assert!(read("a.txt", "\n", "").unwrap_err().to_string().contains("every row has an empty text"));
}

#[test]
fn empty_targets_are_kept_on_request() {
    let columns = Columns { keep_empty_targets: true, ..Columns::default() };
    let examples =
        with_file("a.csv", "text,target\nhi,\n,a\n\"h\no\",\"a,b\"\nhe, \n", |path| read(path, &columns)).unwrap();
    assert_eq!(examples, [Example::new("hi", ""), Example::new("h\no", "a,b"), Example::new("he", "")]);
    assert_eq!(lines_of(&examples), [2, 4, 6]);
}

#[test]
fn signs_of_windows_1252_are_not_taken_for_another_alphabet() {
    for signs in [["£", "££"], ["€", "€€€"], ["±5°", "µ²"]] {
        let text = "text,target\n".to_owned() + &format!("cheap,{}\ndear,{}\n", signs[0], signs[1]).repeat(200);
        let examples = scan_csv(&encoding_rs::WINDOWS_1252.encode(&text).0[..]).unwrap().examples;
        assert_eq!([0, 1].map(|row| examples[row].target.as_deref().unwrap()), signs);
    }
}

#[test]
fn a_code_page_is_guessed_wherever_it_starts_and_is_named() {
    let stems = ["zgłosi", "straci", "zapłaci", "wypłaci", "zwróci", "sprawdzi", "zamówi", "potwierdzi"];
    let polish =
        ["ć", "ł", "ła", "łem", "łam", "łeś", "liśmy"].map(|end| stems.map(|stem| format!("{stem}{end} ")).concat());
    let (polish, prices) = (polish.concat(), "a £5 fee or ½ off ".repeat(200));
    let cases = [
        (encoding_rs::WINDOWS_1250, "Windows-1250", &polish[..]),
        (encoding_rs::WINDOWS_1252, "Windows-1252", &prices),
        (encoding_rs::WINDOWS_1252, "Windows-1252", "£5"),
        (encoding_rs::WINDOWS_1252, "Windows-1252", "mañana"),
        (encoding_rs::WINDOWS_1252, "Windows-1252", "it’s 5 €"),
        (encoding_rs::WINDOWS_1251, "Windows-1251", "Почему мой перевод отклонён и где моя новая карта"),
        (encoding_rs::SHIFT_JIS, "Shift_JIS", "カードをなくしました。新しいカードはいつ届きますか"),
    ];
    for (encoding, name, text) in cases {
        for ascii_rows in [0, 40_000] {
            let file = format!("text,target\n{}{text},b\n", "plain,a\n".repeat(ascii_rows));
            let findings = scan_csv(&encoding.encode(&file).0[..]).unwrap();
            assert_eq!(findings.examples[ascii_rows], Example::new(text, "b"));
            assert!(findings.warnings()[0].contains(&format!("was read as {name};")), "{:?}", findings.warnings());
        }
    }
}

#[test]
fn text_is_whole_across_the_ends_of_buffers() {
    for shift in 0..4 {
        let text = format!("{}{}\u{fffd}", "a".repeat(shift), "é€😀".repeat(40_000));
        let file = format!("text,target\n\"{text}\",a\n");
        for bytes in [utf16(&file, u16::to_be_bytes), file.into()] {
            assert!(scan_csv(&bytes[..]).unwrap().examples == [Example::new(&text, "a")]);
        }
    }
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
        "it is not UTF-8, and was read as Windows-1252; if `café` is wrong, save it as UTF-8",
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
        ("a.csv", b"text,target\n\"hi\" \"\",a\n", "line 2: a field opens with a quote and does not end"),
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
        assert_refused(name, bytes, "", message);
    }
    assert_refused("a.tsv", "a\thi there\n", "text=2", "line 1: column 2 is the text, so the target has none");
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
        ("a.json", "[", format!("{{\"text\": \"{text}\", \"notes\": \"{notes}\", \"target\": \"label\"}},")),
    ];
    for (name, header, row) in files {
        let usage = |rows: usize| {
            let measured = |path: &Path| measure(|| read(path, &Columns::default()).unwrap());
            let mut file = header.to_owned() + &row.repeat(rows);
            if header == "[" {
                file.replace_range(file.len() - 1.., "]");
            }
            let (examples, usage) = with_file(name, file, measured);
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

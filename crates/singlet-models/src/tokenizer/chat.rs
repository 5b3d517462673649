//! Conversations as token ids, through the model's own Jinja template.

use std::collections::BTreeMap;
use std::ops::Range;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind, State, Value};

use super::{Tokenizer, signed, window};
use crate::data::Message;
use crate::encoded::{Encoded, Target, Tokens};
use crate::error::{Error, Result, require};
use crate::files::use_tokenizer;

const NAME: &str = "template";
const ASSISTANT: &str = "assistant";
/// Enough instructions for any real template, and few enough to stop one that would run for ever.
const FUEL: u64 = 20_000_000;
/// Put around each of the assistant's turns to find it in the rendered text. Unicode reserves them for such uses.
const MARKS: [char; 2] = ['\u{fdd0}', '\u{fdd1}'];

/// A compiled chat template.
pub(crate) struct Chat {
    environment: Environment<'static>,
    /// The special token that the template closes the assistant's turns with.
    pub end_of_turn: Option<i32>,
}

impl Tokenizer {
    /// The model's chat template, if it has one, or why that cannot be used.
    pub fn chat(&self) -> Option<Result<Chat, String>> {
        let template = self.template_file.as_deref().or(self.settings.chat_template())?;
        let special_tokens = self.settings.named.iter().map(|(key, token)| (key.clone(), token.content.clone()));
        let compiled = compile(template, special_tokens.collect()).map_err(|error| error.to_string());
        Some(compiled.map(|environment| {
            let chat = Chat { environment, end_of_turn: None };
            Chat { end_of_turn: self.find_end_of_turn(&chat), ..chat }
        }))
    }

    /// A conversation up to where the assistant's answer starts. One that is too long loses its oldest tokens.
    pub fn encode_question(&self, chat: &Chat, messages: &[Message], limit: usize) -> Result<Tokens> {
        let answered = messages.split_last().filter(|(last, earlier)| last.role == ASSISTANT && !earlier.is_empty());
        let text = chat.render(answered.map_or(messages, |(_, earlier)| earlier), true)?;
        let Tokens { mut ids, truncated } = self.encode_plain(&text, limit, true)?;
        let excess = ids.len().saturating_sub(limit);
        ids.drain(..excess);
        Ok(Tokens { ids, truncated: truncated || excess > 0 })
    }

    /// A conversation to learn from, in which only the assistant's turns and their end tokens count. If the template
    /// does not close the last turn, `end` does.
    pub fn encode_conversation(
        &self,
        chat: &Chat,
        messages: &[Message],
        end: Option<i32>,
        limit: usize,
    ) -> Result<Encoded> {
        let (text, turns) = chat.render_with_turns(messages)?;
        let kept = window(&text, limit, false);
        let encoding = use_tokenizer(&self.path, || self.inner.encode(kept, false))?;
        let (mut ids, offsets) = (signed(encoding.get_ids()), encoding.get_offsets());

        let mut is_context = vec![true; ids.len()];
        let is_end = |id: i32| [chat.end_of_turn, end].contains(&Some(id));
        for (number, turn) in (1..).zip(&turns) {
            let after = offsets.partition_point(|&(start, _)| start < turn.end);
            let first = offsets.partition_point(|&(_, end)| end <= turn.start).min(after);
            is_context[first..after].fill(false);
            let next = (after..ids.len()).find(|&at| is_end(ids[at]) || !is_blank(kept, offsets[at]));
            let has_own_end = ids[first..after].last().is_some_and(|&id| is_end(id));
            if let Some(at) = next.filter(|&at| is_end(ids[at])) {
                is_context[after..=at].fill(false);
            } else if number == turns.len() && turn.end <= kept.len() && !has_own_end {
                ids.splice(after.., end);
                is_context.truncate(after);
                is_context.resize(ids.len(), false);
            }
        }

        // What follows the last turn teaches nothing, and the first token has nothing to be predicted from.
        let needed = is_context.iter().rposition(|is_context| !is_context).map_or(0, |last| last + 1);
        let truncated = kept.len() < text.len() || needed > limit;
        ids.truncate(needed.min(limit).max(1));
        let start = ids.len().min(1);
        let is_context = is_context[start..ids.len()].to_vec();
        let target = Target { ids: ids.split_off(start), is_context, ..Target::default() };
        Ok(Encoded { target, ..Tokens { ids, truncated }.into() })
    }

    fn find_end_of_turn(&self, chat: &Chat) -> Option<i32> {
        let (text, turns) = chat.render_with_turns(&[Message::new("user", "a"), Message::new(ASSISTANT, "b")]).ok()?;
        let rest = text[turns.first()?.end..].trim_start();
        let added = self.inner.get_added_vocabulary().get_vocab();
        let closing = added.iter().filter(|(token, _)| rest.starts_with(*token)).max_by_key(|(token, _)| token.len());
        closing.map(|(_, &id)| id as i32)
    }
}

impl Chat {
    fn render(&self, messages: &[Message], add_generation_prompt: bool) -> Result<String> {
        let context = minijinja::context! {
            messages => Value::from(Serde(messages)), add_generation_prompt, tools => (), documents => (),
        };
        let text = self.environment.get_template(NAME).and_then(|template| template.render(context));
        text.map_err(|error| {
            Error::Request(format!(
                "the chat template refuses it: {}",
                error.detail().map_or_else(|| error.to_string(), Into::into)
            ))
        })
    }

    /// The text of a whole conversation, and where each of the assistant's turns is in it.
    fn render_with_turns(&self, messages: &[Message]) -> Result<(String, Vec<Range<usize>>)> {
        let mark = |message: &Message| {
            let Message { role, content } = message;
            if role != ASSISTANT {
                return message.clone();
            }
            // Inside the outer spaces, which a template may trim.
            let end = content.trim_end().len();
            let (start, [open, close]) = (end - content.trim().len(), MARKS);
            let content = format!("{}{open}{}{close}{}", &content[..start], &content[start..end], &content[end..]);
            Message { role: role.clone(), content }
        };
        let marked = self.render(&messages.iter().map(mark).collect::<Vec<_>>(), false)?;

        let (mut text, mut marks, mut start) = (String::new(), Vec::new(), None);
        for c in marked.chars() {
            match c {
                _ if c == MARKS[0] => start = Some(text.len()),
                _ if c == MARKS[1] => marks.push((start.take(), text.len())),
                _ => text.push(c),
            }
        }
        let places: Vec<usize> = (0..messages.len()).filter(|&at| messages[at].role == ASSISTANT).collect();
        require(
            marks.len() == places.len() && text == self.render(messages, false)?,
            "the chat template rewrites the assistant's turns, so they cannot be found",
        )?;

        // A template that drops or reformats a turn's reasoning loses the opening mark with it.
        let find_start = |place: usize, end: usize| {
            let prompt = self.render(&messages[..place], true).ok().filter(|prompt| text[..end].starts_with(prompt));
            let backwards = text[..end].chars().rev().zip(messages[place].content.trim_end().chars().rev());
            let kept: usize = backwards.take_while(|(ours, theirs)| ours == theirs).map(|(c, _)| c.len_utf8()).sum();
            prompt.map_or(end - kept, |prompt| prompt.len())
        };
        let turn = |(place, (start, end)): (usize, (Option<usize>, usize))| {
            start.unwrap_or_else(|| find_start(place, end))..end
        };
        let turns = places.into_iter().zip(marks).map(turn).collect();
        Ok((text, turns))
    }
}

fn is_blank(text: &str, (start, end): (usize, usize)) -> bool {
    text.get(start..end).is_some_and(|token| token.trim().is_empty())
}

/// Sets Jinja up as `transformers` does.
fn compile(template: &str, special_tokens: BTreeMap<String, String>) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| -> Result<(), _> {
        Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_function("strftime_now", |state: &State, format: String| {
        let options = Kwargs::from_iter([("format", Value::from(format))]);
        minijinja_contrib::filters::datetimeformat(state, minijinja_contrib::globals::now(), options)
    });
    // Jinja's own filter escapes for HTML.
    environment.add_filter("tojson", |value: &Value, indent: Option<Value>, options: Kwargs| {
        _ = options.get::<Option<bool>>("ensure_ascii");
        let json = minijinja::filters::tojson(value, indent, options)?.to_string();
        let escapes = [("\\u003c", "<"), ("\\u003e", ">"), ("\\u0026", "&"), ("\\u0027", "'")];
        Ok::<_, minijinja::Error>(escapes.iter().fold(json, |json, (escape, plain)| json.replace(escape, plain)))
    });
    for (key, token) in special_tokens {
        environment.add_global(key, token);
    }
    environment.add_template_owned(NAME, without_generation_tags(template))?;
    Ok(environment)
}

/// `{% generation %}` is a tag of `transformers` that leaves its body as it is.
fn without_generation_tags(template: &str) -> String {
    let replace = |piece: &str| {
        let tag =
            piece.split_once("%}").map(|(tag, _)| tag.trim_matches(|c: char| c.is_whitespace() || "-+".contains(c)));
        match tag {
            Some("generation") => piece.replacen("generation", "if true", 1),
            Some("endgeneration") => piece.replacen("endgeneration", "endif", 1),
            _ => piece.to_owned(),
        }
    };
    template.split("{%").map(replace).collect::<Vec<_>>().join("{%")
}

//! A conversation: `[{"role": "user", "content": "..."}, ...]`. Only roles and texts are kept, so all else is refused.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use super::Message;
use super::cell::Cell;
use crate::error::quoted;

pub(super) fn lost(what: &str) -> String {
    format!("{} would be lost, since only each message's `role` and the text of its `content` are read", quoted(what))
}

#[derive(Default)]
pub(super) struct Conversation(pub Vec<Message>);

#[derive(Default)]
struct Turn {
    role: Option<String>,
    content: Option<Content>,
}

/// A text, or a list of parts that are joined.
#[derive(Default)]
struct Content(String);

/// A text, or `{"type": "text", "text": "..."}`.
#[derive(Default)]
struct Part(Option<String>);

/// Each of these types is its own visitor, which fills in an empty value. Derived code would buffer whole values.
macro_rules! deserialize_by_visiting {
    ($($name:ty),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
                value.deserialize_any(Self::default())
            }
        }
    )*};
}

deserialize_by_visiting!(Conversation, Turn, Content, Part);

impl<'de> Visitor<'de> for Conversation {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("`messages` to be a list")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<Self, E> {
        Err(E::invalid_type(de::Unexpected::Other("a text"), &self))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(Turn { role, content }) = list.next_element()? {
            let lacks = |key| de::Error::custom(format!("message {} has no `{key}`", self.0.len() + 1));
            let role = role.filter(|role| !role.trim().is_empty()).ok_or_else(|| lacks("role"))?;
            let Content(content) = content.ok_or_else(|| lacks("content"))?;
            self.0.push(Message::new(role, content));
        }
        self.0.shrink_to_fit();
        Ok(self)
    }
}

impl<'de> Visitor<'de> for Turn {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a message with `role` and `content`")
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<Self, E> {
        Err(E::invalid_type(de::Unexpected::Other("a text"), &self))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(key) = object.next_key::<String>()? {
            match key.as_str() {
                "role" if self.role.is_none() => self.role = object.next_value()?,
                "content" if self.content.is_none() => self.content = object.next_value()?,
                _ => require_empty(&key, &mut object)?,
            }
        }
        Ok(self)
    }
}

impl<'de> Visitor<'de> for Content {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("`content` to be a text or a list of parts")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(Part(text)) = list.next_element()? {
            self.0 += &text.ok_or_else(|| de::Error::custom("a part of `content` has no `text`"))?;
        }
        Ok(self)
    }
}

impl<'de> Visitor<'de> for Part {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a part with `type` and `text`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(Some(text.into())))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(key) = object.next_key::<String>()? {
            match key.as_str() {
                "text" if self.0.is_none() => self.0 = object.next_value()?,
                "type" => match object.next_value::<String>()?.as_str() {
                    "text" | "input_text" | "output_text" => {}
                    kind => return Err(de::Error::custom(lost(kind))),
                },
                _ => require_empty(&key, &mut object)?,
            }
        }
        Ok(self)
    }
}

fn require_empty<'de, A: MapAccess<'de>>(key: &str, object: &mut A) -> Result<(), A::Error> {
    if object.next_value::<Cell>()?.is_empty() { Ok(()) } else { Err(de::Error::custom(lost(key))) }
}

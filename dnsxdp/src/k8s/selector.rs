//! Label selectors as `kubectl --selector` takes them.

use std::{collections::BTreeMap, fmt, str::FromStr};

use kube::core::{Expression, SelectorExt};

use crate::k8s::objects::Labels;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector(kube::core::Selector);

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.0.selects_all()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        let labels: BTreeMap<_, _> = labels.iter().map(|(k, v)| (k.into(), v.into())).collect();
        self.0.matches(&labels)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self(kube::core::Selector::default()));
        }
        let mut in_set = false;
        let terms = text.split(|character| {
            in_set = character == '(' || (in_set && character != ')');
            character == ',' && !in_set
        });
        let parsed = terms.map(|term| {
            expression(term.trim()).ok_or_else(|| {
                format!(
                    "can't read {term:?}; expected KEY=VALUE, KEY!=VALUE, KEY, !KEY, \
                     'KEY in (A,B)' or 'KEY notin (A,B)'"
                )
            })
        });
        parsed.collect::<Result<_, _>>().map(Self)
    }
}

fn expression(term: &str) -> Option<Expression> {
    if let Some((head, values)) = term.split_once('(') {
        let (name, operator) = head.trim_end().rsplit_once(' ')?;
        let values = values.strip_suffix(')')?.split(',');
        let values = values.map(value).collect::<Option<_>>()?;
        return match operator {
            "in" => Some(Expression::In(key(name)?, values)),
            "notin" => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    Some(if let Some((name, text)) = term.split_once("!=") {
        Expression::NotEqual(key(name)?, value(text)?)
    } else if let Some((name, text)) = term.split_once("==").or(term.split_once('=')) {
        Expression::Equal(key(name)?, value(text)?)
    } else if let Some(name) = term.strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(term)?)
    })
}

fn key(text: &str) -> Option<String> {
    let text = text.trim();
    let legal = match text.split_once('/') {
        Some((prefix, name)) => is_word(prefix, 253) && is_word(name, 63),
        None => is_word(text, 63),
    };
    legal.then(|| text.to_owned())
}

fn value(text: &str) -> Option<String> {
    let text = text.trim();
    (text.is_empty() || is_word(text, 63)).then(|| text.to_owned())
}

fn is_word(text: &str, longest: usize) -> bool {
    let plain = |character: char| character.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || "-_.".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_kubectl_selects_the_right_labels() {
        let labels = Labels::from_iter([("app", "db"), ("example.com/tier", "b"), ("flag", "")]);
        for (text, expected) in [
            ("", true),
            ("app=db", true),
            ("app == db", true),
            ("app=web", false),
            ("app!=web,absent!=x", true),
            ("app!=db", false),
            ("flag=,flag,!absent", true),
            ("!app", false),
            ("example.com/tier in (a, b), app notin(web)", true),
            ("app=db,example.com/tier in (a,c)", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), expected, "{text}");
            assert_eq!(selector.to_string().parse(), Ok(selector));
        }
    }

    #[test]
    fn what_the_api_server_would_refuse_is_refused() {
        for text in [
            "app=db,",
            "=db",
            "a b",
            "a in (b",
            "a on (b)",
            "a=b&watch=1",
            "a: b",
        ] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}

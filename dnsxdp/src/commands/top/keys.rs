//! What the keys of `top` do.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::filter::{Field, Filter};

/// No name is longer.
const MAX_TEXT: usize = 253;

pub const KEYS: [(&str, &str); 5] = [
    ("q", "quit"),
    ("p", "filter by pod"),
    ("n", "by namespace"),
    ("/", "by name"),
    ("Esc", "clear filters"),
];
pub const PROMPT_KEYS: [(&str, &str); 2] = [("Enter", "apply"), ("Esc", "cancel")];

#[derive(Default)]
pub struct Controls {
    pub filter: Filter,
    /// The field that is being typed, and its text so far.
    pub prompt: Option<(Field, String)>,
    pub has_quit: bool,
}

impl Controls {
    pub fn press(&mut self, key: KeyEvent) {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            // In raw mode Ctrl-C is a key, not a signal.
            self.has_quit |= key.code == KeyCode::Char('c');
            // Some terminals send Ctrl-H for Backspace, and a pasted line ends in Ctrl-J.
            match key.code {
                KeyCode::Char('h') => self.press(KeyCode::Backspace.into()),
                KeyCode::Char('j') => self.press(KeyCode::Enter.into()),
                _ => {}
            }
            return;
        }
        let ask = |field| Some((field, String::new()));
        match (&mut self.prompt, key.code) {
            (None, KeyCode::Char('q')) => self.has_quit = true,
            (None, KeyCode::Char('p')) => self.prompt = ask(Field::Pod),
            (None, KeyCode::Char('n')) => self.prompt = ask(Field::Namespace),
            (None, KeyCode::Char('/')) => self.prompt = ask(Field::Name),
            (None, KeyCode::Esc) => self.filter = Filter::default(),
            (Some(_), KeyCode::Esc) => self.prompt = None,
            (Some((field, text)), KeyCode::Enter) => {
                self.filter.set(*field, text);
                self.prompt = None;
            }
            (Some((_, text)), KeyCode::Backspace) => drop(text.pop()),
            (Some((_, text)), KeyCode::Char(typed))
                if typed.is_ascii_graphic() && text.len() < MAX_TEXT =>
            {
                text.push(typed);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_a_prompt_q_is_a_letter_and_only_enter_applies() {
        let mut controls = Controls::default();
        let mut press = |letters: &str, last: KeyCode| {
            for code in letters.chars().map(KeyCode::Char).chain([last]) {
                controls.press(code.into());
            }
            (controls.filter.to_string(), controls.has_quit)
        };
        assert_eq!(press("pmqx", KeyCode::Backspace), (String::new(), false));
        assert_eq!(press("", KeyCode::Enter).0, "pod contains mq");
        assert_eq!(press("nbus", KeyCode::Esc).0, "pod contains mq");
        assert_eq!(press("", KeyCode::Esc), (String::new(), false));
        assert!(press("", KeyCode::Char('q')).1);
    }
}

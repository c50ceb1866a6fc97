//! Splits a line into words, quoted strings and punctuation.

const PUNCTUATION: &str = ",:=()[]{}@#!";

pub fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte))
}

/// Every byte that is not printable ASCII becomes a backslash and two hexadecimal digits.
pub fn quote(bytes: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:02x}"),
    };
    format!("\"{}\"", bytes.iter().map(escape).collect::<String>())
}

/// What is left of a line.
#[derive(Clone, Copy)]
pub struct Tokens<'t>(pub &'t str);

impl<'t> Tokens<'t> {
    /// The next token, which is empty at the end.
    pub fn next(&mut self) -> &'t str {
        let rest = self.0.trim_start();
        let length = match rest.chars().next() {
            _ if rest.starts_with("//") => 0,
            Some('"') => rest[1..].find('"').map_or(rest.len(), |end| end + 2),
            Some(first) if PUNCTUATION.contains(first) => 1,
            _ => rest
                .find(|c: char| c.is_whitespace() || PUNCTUATION.contains(c))
                .unwrap_or(rest.len()),
        };
        self.0 = &rest[length..];
        &rest[..length]
    }

    pub fn peek(mut self) -> &'t str {
        self.next()
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        if found {
            self.next();
        }
        found
    }

    /// The empty token stands for the end of the line.
    pub fn expect(&mut self, token: &str) -> Result<(), String> {
        let describe = |token: &str| {
            if token.is_empty() { "the end of the line".into() } else { format!("`{token}`") }
        };
        if self.eat(token) {
            Ok(())
        } else {
            Err(format!("expected {}, but found {}", describe(token), describe(self.peek())))
        }
    }

    /// Items between commas, up to one of the tokens in `ends`, which is not consumed.
    pub fn list<T>(
        &mut self,
        ends: &[&str],
        mut item: impl FnMut(&mut Self) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        let mut items = Vec::new();
        while !ends.contains(&self.peek()) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list in parentheses.
    pub fn tuple<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        self.expect("(")?;
        let items = self.list(&[")"], item)?;
        self.next();
        Ok(items)
    }

    pub fn string(&mut self) -> Result<Vec<u8>, String> {
        let inside = self.next().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let mut pieces = inside.ok_or("expected a string in quotes")?.split('\\');
        let mut bytes = Vec::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            let byte = piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
            bytes.push(byte.ok_or("a backslash needs two hexadecimal digits")?);
            bytes.extend(piece[2..].bytes());
        }
        Ok(bytes)
    }

    /// A global's name, and the suffix that tells it from others of that name.
    pub fn global(&mut self) -> Result<(String, &'t str), String> {
        self.expect("@")?;
        let name = match self.peek() {
            word if is_plain(word) => self.next().to_owned(),
            _ => String::from_utf8(self.string()?).map_err(|_| "a name is not UTF-8")?,
        };
        Ok((name, if self.eat("#") { self.next() } else { "" }))
    }
}

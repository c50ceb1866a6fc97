//! Makes any text into an identifier that C and C++ accept, or that Rust does.

use std::collections::HashMap;

use crate::{Error, Result};

/// The keywords of C and C++, and macros that compilers or common headers define in lower case.
const RESERVED: &str = "alignas alignof and and_eq asm assert auto bitand bitor bool break case \
    catch char class co_await co_return co_yield compl complex concept const const_cast consteval \
    constexpr constinit continue decltype default delete do double dynamic_cast else enum errno \
    explicit export extern false far float for friend goto i386 if imaginary inline int interface \
    linux long mutable namespace near new noexcept noreturn not not_eq nullptr offsetof operator \
    or or_eq private protected public register reinterpret_cast requires restrict return short \
    signed sizeof small static static_assert static_cast stderr stdin stdout struct switch \
    template this thread_local throw true try typedef typeid typename typeof typeof_unqual union \
    unix unsigned using virtual void volatile while xor xor_eq I";

const RUST_KEYWORDS: &str = "abstract as async await become box break const continue crate do dyn \
    else enum extern false final fn for gen if impl in let loop macro match mod move mut override \
    priv pub ref return self static struct super trait true try type typeof unsafe unsized use \
    virtual where while yield";

/// The C library has a `NAME_init`, `NAME_close`, `NAME_run` or `NAME_error` for each of these.
const LIBC_PREFIXES: &str = "aio argp cnd dbm fanotify fts fts64 gai iconv inotify mq mtx \
    posix_spawn_file_actions posix_spawnattr pthread_attr pthread_barrier pthread_barrierattr \
    pthread_cond pthread_condattr pthread_mutex pthread_mutexattr pthread_rwlock \
    pthread_rwlockattr pthread_spin res sem svc";

/// The letters and digits of `text`, joined by single underscores, after `prefix` unless they begin
/// with a letter.
fn identifier(text: &str, prefix: &str) -> String {
    let mut words: Vec<&str> =
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if !words.first().is_some_and(|word| word.starts_with(|c: char| c.is_ascii_alphabetic())) {
        words.insert(0, prefix);
    }
    words.join("_")
}

/// What a library's symbols begin with.
pub fn library_name(text: &str) -> Result<String> {
    let name = identifier(text, "model");
    if LIBC_PREFIXES.split_whitespace().any(|prefix| prefix == name) {
        return Err(Error::Refused(format!(
            "the C library has functions that begin with `{name}_`; choose another --name"
        )));
    }
    Ok(name)
}

/// The parameters of one function, each unlike the others.
///
/// For each name that is taken, it keeps the number that the next of that name tries first.
pub struct Parameters(HashMap<String, usize>);

impl Parameters {
    pub fn new() -> Parameters {
        Parameters(HashMap::from([("context".to_owned(), 2)]))
    }

    pub fn add(&mut self, text: &str) -> String {
        let mut name = identifier(text, "tensor");
        let may_be_macro = name.len() > 1 && !name.contains(|c: char| c.is_ascii_lowercase());
        if may_be_macro
            || name.ends_with("_t")
            || RESERVED.split_whitespace().any(|word| word == name)
        {
            name.push_str("_arg");
        }
        self.distinct(name)
    }

    pub fn add_for_rust(&mut self, text: &str) -> String {
        let name = identifier(text, "tensor").to_ascii_lowercase();
        let is_keyword = RUST_KEYWORDS.split_whitespace().any(|word| word == name);
        self.distinct(if is_keyword { format!("{name}_") } else { name })
    }

    fn distinct(&mut self, name: String) -> String {
        let mut candidate = name.clone();
        while self.0.contains_key(&candidate) {
            let number = self.0.entry(name.clone()).or_default();
            candidate = format!("{}_{number}", name.trim_end_matches('_'));
            *number += 1;
        }
        self.0.insert(candidate.clone(), 2);
        candidate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_valid_and_distinct() {
        let mut parameters = Parameters::new();
        let names = ["input.5", "input/5", "class", "context", "0", "é", "EOF", "size_t"]
            .map(|name| parameters.add(name));
        assert_eq!(
            names,
            [
                "input_5",
                "input_5_2",
                "class_arg",
                "context_2",
                "tensor_0",
                "tensor",
                "EOF_arg",
                "size_t_arg"
            ]
        );
    }

    #[test]
    fn a_library_name_is_mended_or_refused() {
        assert_eq!(library_name("mobile-net.v2").unwrap(), "mobile_net_v2");
        assert_eq!(library_name("320n").unwrap(), "model_320n");
        assert!(library_name("sem").unwrap_err().to_string().contains("--name"));
    }
}

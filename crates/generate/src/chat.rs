//! A conversation as the one text that a model was trained to continue.

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};
use netkiln_driver::Result;

use crate::refused;

#[derive(Clone, Debug)]
pub struct Message {
    /// `system`, `user` or `assistant`.
    pub role: String,
    pub content: String,
}

/// Steps of a template, which comes from the model's file and so might never end.
const FUEL: u64 = 20_000_000;

/// Fills in a template as `transformers` does, up to where the model's answer begins.
pub fn render(template: &str, messages: &[Message], [bos, eos]: [&str; 2]) -> Result<String> {
    let failed = |cause| refused(format!("the model's chat template fails: {cause}"));
    let mut environment = Environment::new();
    environment.set_syntax(
        SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(failed)?,
    );
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    let error = |message: String| minijinja::Error::new(ErrorKind::InvalidOperation, message);
    environment
        .add_function("raise_exception", move |message: String| Err::<(), _>(error(message)));
    environment.add_function("strftime_now", move |format: &str| {
        let format = time::format_description::parse_strftime_borrowed(format)
            .map_err(|cause| error(cause.to_string()))?;
        time::UtcDateTime::now().format(&format).map_err(|cause| error(cause.to_string()))
    });
    let message = |Message { role, content }: &Message| {
        context! {
            role => role.as_str(),
            content => content.as_str(),
        }
    };
    let messages = Value::from(messages.iter().map(message).collect::<Vec<_>>());
    let given =
        context!(messages, add_generation_prompt => true, bos_token => bos, eos_token => eos);
    environment.render_str(template, given).map_err(failed)
}

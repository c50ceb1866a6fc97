//! Reads digits, each as 64 numbers from 0 to 16, and says which they are.
//!
//!     cargo run --example digits < ../digits/sample.txt

mod digits {
    include!(concat!(env!("OUT_DIR"), "/digits.rs"));
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let text = std::io::read_to_string(std::io::stdin())?;
    let images = text.split_whitespace().map(str::parse).collect::<Result<Vec<f32>, _>>()?;

    let mut model = digits::Model::new(1)?;
    let outputs = model.run(&images, images.len() / 64)?;
    for row in outputs.probabilities.data.chunks(10) {
        let best = (0..10).max_by(|&a, &b| row[a].total_cmp(&row[b]));
        println!("{}", best.ok_or("there are no classes")?);
    }
    Ok(())
}

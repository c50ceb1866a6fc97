//! Checks the generated wrappers of two models in one program.

mod awkward {
    include!(concat!(env!("OUT_DIR"), "/awkward.rs"));
}
mod tally {
    include!(concat!(env!("OUT_DIR"), "/tally.rs"));
}

use tally::Error;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut model = tally::Model::new(2)?;
    let outputs = model.run(&[1, 2], 2)?;
    assert_eq!((outputs.wide.shape, outputs.wide.data.len()), ([2, 999], 2 * 999));
    assert_eq!(outputs.total.data, [130.0, 232.0, 334.0]);
    let saved = model.save()?;

    assert_eq!(model.run(&[1], 2), Err(Error::Length { input: "ids", expected: 2, given: 1 }));
    assert!(matches!(model.run(&[0; 301], 301), Err(Error::Status { status: 3, .. })));
    assert!(matches!(
        model.run(&[4], 1),
        Err(Error::Status { status: 4, node: Some("lookup"), .. })
    ));
    assert!(matches!(model.restore(&saved[1..]), Err(Error::Status { status: 8, .. })));
    assert!(matches!(tally::Model::new(usize::MAX), Err(Error::Status { status: 1, .. })));

    model.reset();
    assert_eq!(model.run(&[], 0)?.total.data[0], 100.0);
    model.restore(&saved)?;
    let thread = std::thread::spawn(move || model.run(&[3], 1).unwrap().total.data[0]);
    assert_eq!(thread.join().unwrap(), 160.0);

    let mut model = tally::Model::with_max_dims(1, [1])?;
    model.run(&[1], 1)?;
    assert_eq!(model.run(&[1; 200], 200)?.total.data[0], 2110.0, "it grows, and keeps its total");

    let mut model = awkward::Model::new(1)?;
    let outputs = model.run(&[1.0, 2.0], &[3.0, 4.0], &[true], 2)?;
    assert_eq!((outputs.model.data, outputs.fn_.data), (&[4.0, 6.0][..], &[1][..]));
    println!("all hold");
    Ok(())
}

// A Rust test that reads a file from `ciflow export --op add`. It needs serde_json, and `add` is your kernel.
use serde_json::Value;

fn numbers(list: &Value) -> Vec<f64> {
    let number = |item: &Value| item.as_f64().or_else(|| item.as_str()?.parse().ok());
    list.as_array().unwrap().iter().map(|item| number(item).unwrap()).collect()
}

#[test]
fn add_agrees_with_pytorch() {
    let file: Value = serde_json::from_slice(include_bytes!("../fixtures/add.json")).unwrap();
    let mut checked = 0;
    for case in file["add"].as_array().unwrap() {
        let (a, b, output) = (&case["inputs"][0], &case["inputs"][1], &case["outputs"][0]);
        if a["dt"] != "F32" || a["shape"] != b["shape"] || case["attrs"]["alpha"] != 1 {
            continue; // this kernel neither broadcasts nor scales
        }
        let input = |x: &Value| numbers(&x["value"]).iter().map(|&v| v as f32).collect::<Vec<_>>();
        let (got, expected) = (add(&input(a), &input(b)), numbers(&output["value"]));
        assert_eq!(got.len(), expected.len());
        for (i, (&got, expected)) in got.iter().zip(expected).enumerate() {
            let flat = case["atol"].as_f64().unwrap() + case["rtol"].as_f64().unwrap() * expected.abs();
            let allowed = output["bound"][i].as_f64().unwrap_or(flat);
            assert!((got as f64 - expected).abs() <= allowed, "{} at {i}: {got}", case["name"]);
        }
        checked += 1;
    }
    assert!(checked > 0);
}

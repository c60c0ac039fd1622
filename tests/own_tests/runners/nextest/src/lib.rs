#[test]
fn adds() {}

#[test]
fn known() {
    panic!("\x1b[31m1 != 2\0");
}

#[test]
#[ignore]
fn later() {}

#[test]
fn retried() {
    assert!(std::fs::create_dir("tried").is_err());
}

#[test]
fn works() {}
